package pod

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

const (
	firstLinesPatience = 200 * time.Millisecond
	lastLines          = 40
	lastLinesBytes     = 16 << 10
)

// monitor turns what the cluster shows of a pod into its fault, and into news of its services. It is safe
// for concurrent use.
type monitor struct {
	api      api
	tracker  *tracker
	progress *progress
	lose     context.CancelCauseFunc

	buildAlive context.Context
	loseBuild  context.CancelCauseFunc

	mu        sync.Mutex
	committed bool
	// terminatingSince is when we first saw that the pod is being deleted.
	terminatingSince time.Time
	// serviceDied is closed and replaced when a service with a health check dies.
	serviceDied chan struct{}
}

func newMonitor(api api, tracker *tracker, progress *progress, lose context.CancelCauseFunc) *monitor {
	m := &monitor{api: api, tracker: tracker, progress: progress, lose: lose, committed: api.opts.Committed, serviceDied: make(chan struct{})}
	m.buildAlive, m.loseBuild = context.WithCancelCause(context.Background())
	return m
}

// run lasts until the pod is lost.
func (m *monitor) run(alive context.Context) {
	for alive.Err() == nil {
		pod, changed := m.tracker.current()
		m.reportServices(alive, pod.Pod)
		m.mu.Lock()
		m.checkLocked(pod)
		m.mu.Unlock()
		if removal := removalOf(pod.Pod); removal != "" && alive.Err() == nil {
			m.progress.once("removal", func() {
				m.api.opts.Log.Warnf("Pod %s %s. The job goes on for as long as its grace period lasts.", pod.Name, removal)
			})
		}
		var again <-chan time.Time
		if pod.DeletionTimestamp != nil {
			// A dead node sends no news.
			again = time.After(deletionSlack / 3)
		}
		select {
		case <-changed:
		case <-again:
		case <-alive.Done():
		}
	}
}

func (m *monitor) checkLocked(pod snapshot) {
	var terminating time.Duration
	if pod.DeletionTimestamp != nil {
		if m.terminatingSince.IsZero() {
			m.terminatingSince = time.Now()
		}
		terminating = time.Since(m.terminatingSince)
	}
	if fault := diagnose(pod, m.committed, terminating); fault != nil {
		m.offerNextPullPolicy(fault)
		m.lose(fault)
	} else if fault := containerFault(pod.Pod, driver.Build); fault != nil {
		m.loseBuild(fault)
	}
}

func (m *monitor) offerNextPullPolicy(fault *jobpod.Fault) {
	policies := m.api.opts.Plan.PullPolicies[fault.Container]
	if next := m.api.opts.PullAttempts[fault.Container] + 1; next < len(policies) {
		fault.Remedy, fault.PullPolicy = jobpod.NextPullPolicy, string(policies[next])
	}
}

// commit gives the pod a last check as one that could be replaced.
func (m *monitor) commit() {
	pod, _ := m.tracker.current()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkLocked(pod)
	m.committed = true
}

// reportServices tells the job's log of each service that has died while the pod was meant to live.
func (m *monitor) reportServices(ctx context.Context, pod *corev1.Pod) {
	if removalOf(pod) != "" || pod.Status.Reason != "" {
		return
	}
	for _, name := range m.api.opts.Plan.ServiceContainers {
		if statusOf(pod, name).State.Terminated != nil {
			m.progress.once("exit of "+name, func() { m.reportService(ctx, pod, name) })
		}
	}
}

func (m *monitor) reportService(ctx context.Context, pod *corev1.Pod, name string) {
	opts, end := m.api.opts, statusOf(pod, name).State.Terminated
	text := fmt.Sprintf("Service %q (%s) has exited with code %d", name, containerOf(pod, name).Image, end.ExitCode)
	if end.Reason == "OOMKilled" {
		text += ": " + outOfMemory(pod, name)
	}
	// A service that could not be started has no log, and the runtime's message says why.
	if lines := strings.TrimSpace(cmp.Or(m.api.lastLinesOf(ctx, name), end.Message)); lines != "" {
		text += ". Its last lines:\n" + lines
	}
	opts.Log.Warnf("%s", text)
	if _, awaited := opts.Plan.HealthPorts[name]; awaited {
		m.mu.Lock()
		defer m.mu.Unlock()
		close(m.serviceDied)
		m.serviceDied = make(chan struct{})
	}
}

func (m *monitor) healthPorts() (ports []int, outdated <-chan struct{}) {
	m.mu.Lock()
	outdated = m.serviceDied
	m.mu.Unlock()
	pod := m.tracker.pod()
	for name, port := range m.api.opts.Plan.HealthPorts {
		if containerOf(pod, name).Name != "" && statusOf(pod, name).State.Terminated == nil {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return ports, outdated
}

// lastLinesOf leaves out a line that the limit has cut, since the masker would miss half a secret.
func (a api) lastLinesOf(ctx context.Context, container string) string {
	ctx, cancel := context.WithTimeout(ctx, quickCall)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, TailLines: new(int64(lastLines)), LimitBytes: new(int64(lastLinesBytes))}
	lines, err := a.pods().GetLogs(a.name, options).DoRaw(ctx) // RBAC: get pods/log
	if err != nil {
		return ""
	}
	text := string(lines)
	if len(text) >= lastLinesBytes {
		return text[:strings.LastIndexByte(text, '\n')+1]
	}
	return text
}

// streamLog copies a container's output for as long as the pod is alive. It returns once the stream has been
// open for a moment, so that not even the shortest job ends without the container's first lines.
func (a api) streamLog(ctx, alive context.Context, tasks *sync.WaitGroup, container, prefix string) {
	flowing := make(chan struct{})
	flow := sync.OnceFunc(func() { close(flowing) })
	tasks.Go(func() {
		defer flow()
		var log io.ReadCloser
		err := kube.RetryLimited(alive, a.opts.Config, func(context.Context) (err error) {
			log, err = a.pods().GetLogs(a.name, &corev1.PodLogOptions{Container: container, Follow: true}).Stream(alive) // RBAC: get pods/log
			return err
		})
		if err != nil {
			a.opts.Log.Warnf("Cannot show the log of container %q: %v", container, err)
			return
		}
		defer time.AfterFunc(firstLinesPatience, flow).Stop()
		out := a.opts.Log.Container(prefix)
		_, _ = io.Copy(out, log) // It ends with the container or the job.
		_, _ = out.Close(), log.Close()
	})
	select {
	case <-flowing:
	case <-ctx.Done():
	}
}
