package harness

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// AwaitPolling waits until the runner has asked GitLab for a job.
func (r *Runner) AwaitPolling() {
	r.world.t.Helper()
	r.await("the runner asks for jobs", func() bool {
		return slices.ContainsFunc(r.world.GitLab.Calls(gitlab.RequestJob), func(call gitlab.Call) bool { return call.Body["system_id"] == r.SystemID })
	})
}

// Get waits until the runner's listen_address answers, and fetches a path from it.
func (r *Runner) Get(path string) (status int, body string) {
	r.world.t.Helper()
	client := http.Client{Timeout: r.world.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	r.await("the runner answers at "+path, func() bool {
		response, err := client.Get("http://" + r.Address + path)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		status, body = response.StatusCode, string(text)
		return err == nil
	})
	return status, body
}

// Metric returns the sum of the series of that name which have all the labels, each written as
// `state="running"`. With no such series it is zero.
func (r *Runner) Metric(name string, labels ...string) float64 {
	r.world.t.Helper()
	_, page := r.Get("/metrics")
	return sumSeries(page, name, labels)
}

func sumSeries(page, name string, labels []string) (sum float64) {
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		lacks := func(label string) bool {
			return !strings.Contains(line, "{"+label) && !strings.Contains(line, ","+label)
		}
		if !slices.ContainsFunc(labels, lacks) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum
}

// Usage is what a process has consumed.
type Usage struct {
	CPU time.Duration
	// Memory is the resident size now and PeakMemory its highest so far, in bytes.
	Memory, PeakMemory int64
}

// Usage returns what the running process has consumed.
func (r *Runner) Usage() Usage {
	r.world.t.Helper()
	read := func(name string) string {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", r.process.Pid, name))
		r.world.must(err)
		return string(text)
	}
	number := func(text string) int64 {
		n, _ := strconv.ParseInt(text, 10, 64)
		return n
	}
	stat, status := read("stat"), strings.Fields(read("status"))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	const tick, user, system = 10 * time.Millisecond, 11, 12 // see proc_pid_stat(5)
	return Usage{
		CPU:        time.Duration(number(fields[user])+number(fields[system])) * tick,
		Memory:     number(status[slices.Index(status, "VmRSS:")+1]) << 10,
		PeakMemory: number(status[slices.Index(status, "VmHWM:")+1]) << 10,
	}
}
