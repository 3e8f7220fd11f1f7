package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// Loaded is a configuration that can be used, as a whole or in part.
type Loaded struct {
	// Source is the file's path, or says where else the settings came from.
	Source string
	// Config has only the runners that can ask for jobs.
	Config *common.Config
	// All has every entry in the file's order, with those that are skipped or refused.
	All []*common.RunnerConfig
	// Entries is All with what the checks found in each.
	Entries []Checked
	// GlobalFaults are those outside any entry.
	GlobalFaults Faults
	Warnings     []Problem
	// Digest identifies the content that was read.
	Digest string

	places places
}

// Load reads and checks a file. If the file is missing the error matches fs.ErrNotExist; if it has any
// fault the error is an *Error with all of them.
func Load(path string) (*Loaded, error) {
	data, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// LoadPartial is Load for running with what is sound. It turns off each part that has a fault, and returns
// an *Error only if that is the whole file. The caller must report the faults in the result.
func LoadPartial(path string) (*Loaded, error) {
	data, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	return parseUpTo(EntryRefused, path, data)
}

// LoadUnchecked returns every entry that has a token, whatever is wrong with the settings. It is for
// commands that only talk to GitLab: a typo that the running manager refused at reload must not fail
// the liveness probe, which calls verify.
func LoadUnchecked(path string) (*common.Config, error) {
	data, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	doc, err := parse(path, data)
	if err != nil {
		return nil, err
	}
	config := doc.decodeUnchecked()
	for _, runner := range config.Runners {
		runner.URL, runner.Token = expand(runner.URL), expand(runner.Token)
	}
	config.Runners = slices.DeleteFunc(config.Runners, func(r *common.RunnerConfig) bool { return r.Token == "" })
	return config, nil
}

// Parse is Load for text that is already read. source names it in messages.
func Parse(source string, data []byte) (*Loaded, error) { return parseUpTo(0, source, data) }

func parseUpTo(tolerated Severity, source string, data []byte) (*Loaded, error) {
	doc, err := parse(source, data)
	if err != nil {
		return nil, err
	}
	// This comes first, so that a variable's file that changes meanwhile brings another reload.
	sum, err := digest(data)
	if err != nil {
		return nil, err
	}
	loaded, err := build(tolerated, source, doc.values, doc.places)
	if err == nil {
		loaded.Digest = sum
	}
	return loaded, err
}

// build returns an *Error if a fault is more severe than what is tolerated.
func build(tolerated Severity, source string, values table, at places) (*Loaded, error) {
	r := &report{places: at}
	config := decoder{report: r}.decodeConfig(values)
	loaded := &Loaded{Source: source, Config: config, All: config.Runners, places: at}
	checkSessionServer(r, config.SessionServer)
	for i, runner := range config.Runners {
		wanted := admit(r, nth("runners", i), runner, config.Labels, loaded.Entries)
		loaded.Entries = append(loaded.Entries, Checked{Runner: runner, Skipped: !wanted})
	}
	if r.faults.Worst() > tolerated {
		return nil, r.refusal(source)
	}

	faults := r.faultsByEntry()
	loaded.GlobalFaults, loaded.Warnings, config.Runners = earliest(faults[""]), earliest(r.warnings), nil
	for i := range loaded.Entries {
		entry, path := &loaded.Entries[i], nth("runners", i)
		turnOff(path, entry.Runner, faults[path])
		entry.Faults = earliest(faults[path])
		if !entry.Skipped && !entry.Refused() {
			config.Runners = append(config.Runners, entry.Runner)
		}
	}
	return loaded, nil
}

func (d *document) decodeUnchecked() *common.Config {
	return decoder{report: &report{places: d.places}}.decodeConfig(d.values)
}

// admit checks an entry, and reports whether it is meant to ask for jobs, whatever its faults.
func admit(r *report, at string, runner *common.RunnerConfig, globalLabels map[string]string, earlier []Checked) bool {
	written := runner.Token
	runner.URL, runner.Token = expand(runner.URL), expand(runner.Token)

	if similar, edits := nearest(runner.Executor, []string{common.ExecutorKubernetes}, strings.Clone); similar != "" {
		// Skipping an entry for a slip of the finger would leave its jobs queued.
		if edits > 0 {
			r.fault(at+".executor", "%q is no executor; did you mean %s?", runner.Executor, similar)
		}
		runner.Executor = similar
	}
	if key, reason := WhySkipped(runner); reason != "" {
		// What is wrong in an entry that we never use is not worth an error.
		r.forget(at)
		r.warn(at+"."+key, "%s; the entry%s is skipped", reason, named(runner))
		return false
	}
	checkRunner(r, at, runner, globalLabels)

	switch {
	case runner.Token == "" && slices.ContainsFunc(r.faults, func(p Problem) bool { return p.Key == at+".token" }):
		return true // The token is there, but cannot be read.
	case runner.Token == "" && written != "":
		r.warnNoToken(at+".token", "%q expands to nothing; the entry%s is skipped", written, named(runner))
	case runner.Token == "":
		r.warnNoToken(at, "has no token, so the entry%s takes no jobs; a template gets one from `register --template-config`", named(runner))
	case slices.ContainsFunc(earlier, func(other Checked) bool { return !other.Skipped && other.Runner.Token == runner.Token }):
		// Also if the earlier one is refused: its jobs must not run under settings that may confine them less.
		r.warn(at+".token", "an earlier entry has the same token, so this one is skipped; was the runner registered twice?")
	default:
		// Only here, since register may yet give a template its cache's keys from the environment.
		checkCache(r, at+".cache", &runner.Cache)
		checkTLSFiles(r, at, runner)
		return true
	}
	return false
}

func named(runner *common.RunnerConfig) string {
	if runner.Name == "" {
		return ""
	}
	return fmt.Sprintf(" %q", runner.Name)
}

// ProblemAt returns a problem with a key of All[entry], such as "kubernetes.image", and finds its line.
func (l *Loaded) ProblemAt(entry int, key, message string) Problem {
	path := nth("runners", entry)
	if key != "" {
		path += "." + key
	}
	return Problem{Key: path, Line: l.places.line(path), Message: message}
}

// Digest identifies a file's content. Unlike the time of change, it shows a swap through a ConfigMap's
// symbolic link and an older file that is moved into place.
func Digest(path string) (string, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return "", err
	}
	return digest(data)
}

// digest covers the variables' files too.
func digest(data []byte) (string, error) {
	variables, err := fileVariables()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s%q", data, variables))
	return hex.EncodeToString(sum[:]), nil
}

func readConfig(path string) ([]byte, error) {
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; create it with `gitlab-runner register`, or name another with --config", path, fs.ErrNotExist)
	}
	return data, err
}

// DefaultPath returns where config.toml is when nobody says otherwise.
func DefaultPath() string { return filepath.Join(defaultDir(), "config.toml") }

// CertsDir returns the folder of per-host certificates. It does not follow --config.
func CertsDir() string { return filepath.Join(defaultDir(), "certs") }

func defaultDir() string {
	if os.Getuid() == 0 {
		return "/etc/gitlab-runner"
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".gitlab-runner")
	}
	return "."
}
