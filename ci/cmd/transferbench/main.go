// Command transferbench measures the helper's artifact and cache commands beside zip and tar with zstd:
// time, CPU and peak memory, at the usual size and at ten times that. It prints a Markdown table.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// A method is a way to pack the folder "data" of the current directory, and to get it back into another.
// Both leave the archive at bench.archive.
type method struct {
	name         string
	pack, unpack []string
}

type bench struct {
	dir     string
	archive string
	timer   string // GNU time; a child of this process would count our memory as its own
	rounds  int
}

// usage is what one command took.
type usage struct {
	seconds, cpu float64
	peakKiB      int
}

func (u usage) String() string {
	return fmt.Sprintf("%.2f | %.2f | %d", u.seconds, u.cpu, u.peakKiB>>10)
}

func main() {
	helper := flag.String("helper", "./gitlab-runner", "the helper `binary`")
	scale := flag.Float64("scale", 1, "multiplies the size of every load")
	rounds := flag.Int("rounds", 3, "runs of each command; the one with the median time is shown")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *helper, *scale, max(*rounds, 1))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "transferbench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, helper string, scale float64, rounds int) (err error) {
	paths := map[string]string{}
	paths["helper"], err = filepath.Abs(helper)
	if err != nil {
		return err
	}
	for _, program := range []tools.Program{tools.Time, tools.Zip, tools.Unzip, tools.Zstd} {
		paths[program.Name], err = tools.Get(ctx, program)
		if err != nil {
			return err
		}
	}
	b := bench{timer: paths["time"], rounds: rounds}
	b.dir, err = os.MkdirTemp("", "transferbench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	b.archive = filepath.Join(b.dir, "archive.zip")
	server := httptest.NewServer(store(b.archive))
	defer server.Close()

	idle, err := b.time(ctx, b.dir, []string{paths["helper"], "--version"})
	if err != nil {
		return err
	}
	fmt.Printf("Doing nothing, the helper takes %.2f s and %d MiB.\n\n", idle.seconds, idle.peakKiB>>10)
	fmt.Println("| Load | Method | Archive MB | Pack s | CPU s | Peak MiB | Unpack s | CPU s | Peak MiB |\n|---|---|--:|--:|--:|--:|--:|--:|--:|")
	for _, l := range loads(scale) {
		if err := b.table(ctx, l, b.methods(paths, server.URL)); err != nil {
			return fmt.Errorf("%s: %w", l, err)
		}
	}
	return nil
}

func (b bench) methods(paths map[string]string, server string) []method {
	artifacts := func(command string, more ...string) []string {
		return append([]string{paths["helper"], command, "--url", server, "--token", "token", "--id", "1"}, more...)
	}
	cache := func(command string, more ...string) []string {
		return append([]string{paths["helper"], command, "--url", server + "/object", "--file", filepath.Join(b.dir, "cache", "cache.zip")}, more...)
	}
	return []method{
		{"artifacts", artifacts("artifacts-uploader", "--path", "data"), artifacts("artifacts-downloader")},
		{"cache, zip", cache("cache-archiver", "--path", "data"), cache("cache-extractor")},
		{"`zip`", []string{paths["zip"], "-qry", b.archive, "data"}, []string{paths["unzip"], "-q", b.archive}},
		{"cache, tarzstd", cache("cache-archiver", "--path", "data", "--compression-format", "tarzstd"), cache("cache-extractor")},
		{"`tar` with `zstd`", []string{"tar", "-I", paths["zstd"], "-cf", b.archive, "data"}, []string{"tar", "-I", paths["zstd"], "-xf", b.archive}},
	}
}

func (b bench) table(ctx context.Context, l load, methods []method) error {
	source, target := filepath.Join(b.dir, "source"), filepath.Join(b.dir, "target")
	defer os.RemoveAll(source)
	if err := l.write(filepath.Join(source, "data")); err != nil {
		return err
	}
	want, err := digest(source)
	if err != nil {
		return err
	}
	for _, m := range methods {
		packing, err := b.median(ctx, source, m.pack, b.archive)
		if err != nil {
			return err
		}
		unpacking, err := b.median(ctx, target, m.unpack, target)
		if err != nil {
			return err
		}
		if got, err := digest(target); err != nil || got != want {
			return errors.Join(fmt.Errorf("%s did not give the files back", m.name), err)
		}
		archive, err := os.Stat(b.archive)
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %s | %.0f | %s | %s |\n", l, m.name, float64(archive.Size())/1e6, packing, unpacking)
	}
	return nil
}

// median runs a command in dir, each time without its output and the local cache of the time before.
func (b bench) median(ctx context.Context, dir string, command []string, output string) (usage, error) {
	var all []usage
	for range b.rounds {
		if err := errors.Join(os.RemoveAll(output), os.RemoveAll(filepath.Join(b.dir, "cache")), os.MkdirAll(dir, 0o755)); err != nil {
			return usage{}, err
		}
		u, err := b.time(ctx, dir, command)
		if err != nil {
			return usage{}, err
		}
		all = append(all, u)
	}
	slices.SortFunc(all, func(a, b usage) int { return cmp.Compare(a.seconds, b.seconds) })
	return all[len(all)/2], nil
}

func (b bench) time(ctx context.Context, dir string, command []string) (u usage, err error) {
	cmd := exec.CommandContext(ctx, b.timer, append([]string{"--format", "\n%e %U %S %M"}, command...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		return u, fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, output)
	}
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	var user, system float64
	_, err = fmt.Sscan(lines[len(lines)-1], &u.seconds, &user, &system, &u.peakKiB)
	u.cpu = user + system
	return u, err
}
