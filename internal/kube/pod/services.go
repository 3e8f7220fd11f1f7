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
	"github.com/gitlabrunner/gitlab-runner/internal/services"
)

const (
	firstLinesPatience = 200 * time.Millisecond
	lastLines          = 40
	lastLinesBytes     = 16 << 10
)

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
	if hasCheck(opts.Plan.Checks, name) {
		m.mu.Lock()
		defer m.mu.Unlock()
		close(m.serviceDied)
		m.serviceDied = make(chan struct{})
	}
}

func (m *monitor) services() jobpod.Services {
	m.mu.Lock()
	died := m.serviceDied
	m.mu.Unlock()
	found := livingServices(m.tracker.pod(), m.api.opts.Plan.ServiceContainers, m.api.opts.Plan.Checks)
	found.Died = died
	return found
}

// livingServices goes by the pod as admission has left it.
func livingServices(pod *corev1.Pod, planned []string, checks []services.Check) (found jobpod.Services) {
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			found.Sidecars = append(found.Sidecars, c.Name)
		}
	}
	for _, c := range pod.Spec.Containers {
		switch {
		case c.Name == driver.Build, c.Name == driver.Helper, statusOf(pod, c.Name).State.Terminated != nil:
		case !slices.Contains(planned, c.Name):
			found.Sidecars = append(found.Sidecars, c.Name)
		case !hasCheck(checks, c.Name):
			found.Unchecked = append(found.Unchecked, c.Name)
		default:
			found.Checks = append(found.Checks, slices.DeleteFunc(slices.Clone(checks), func(check services.Check) bool { return check.Container != c.Name })...)
		}
	}
	return found
}

func hasCheck(checks []services.Check, container string) bool {
	return slices.ContainsFunc(checks, func(c services.Check) bool { return c.Container == container })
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
