package kubernetes

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
)

const (
	firstLinesPatience = 200 * time.Millisecond
	lastLines          = 40
	lastLinesBytes     = 16 << 10
)

// reportServices tells the job's log of each service that has died while the pod was meant to live.
func (p *jobPod) reportServices(ctx context.Context, pod *corev1.Pod) {
	if removalOf(pod) != "" || pod.Status.Reason != "" {
		return
	}
	for _, name := range p.plan.ServiceContainers {
		end := statusOf(pod, name).State.Terminated
		if end == nil || !p.isNews("exit of "+name) {
			continue
		}
		text := fmt.Sprintf("Service %q (%s) has exited with code %d", name, containerOf(pod, name).Image, end.ExitCode)
		if end.Reason == "OOMKilled" {
			text += ": " + outOfMemory(pod, name)
		}
		if lines := strings.TrimSpace(p.lastLinesOf(ctx, name, end)); lines != "" {
			text += ". Its last lines:\n" + lines
		}
		p.log.Warnf("%s", text)
		if _, awaited := p.plan.HealthPorts[name]; awaited {
			p.mu.Lock()
			close(p.serviceDied)
			p.serviceDied = make(chan struct{})
			p.mu.Unlock()
		}
	}
}

// lastLinesOf asks for the log only if the kubelet has kept none of it, as after exit code 0.
func (p *jobPod) lastLinesOf(ctx context.Context, container string, end *corev1.ContainerStateTerminated) string {
	if end.Message != "" {
		return end.Message
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout/10)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, TailLines: new(int64(lastLines)), LimitBytes: new(int64(lastLinesBytes))}
	lines, err := p.api().GetLogs(p.name, options).DoRaw(ctx) // RBAC: get pods/log
	if err != nil {
		return ""
	}
	return string(lines)
}

func (p *jobPod) healthPorts() (ports []int, outdated <-chan struct{}) {
	p.mu.Lock()
	outdated = p.serviceDied
	p.mu.Unlock()
	for name, port := range p.plan.HealthPorts {
		if statusOf(p.tracker.pod(), name).State.Terminated == nil {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return ports, outdated
}

// streamLogs copies into the job's log what an honoured entrypoint prints, and what services print if
// the job asks for that.
func (p *jobPod) streamLogs(ctx context.Context) {
	if p.plan.HonorsEntrypoint {
		p.streamLog(ctx, driver.Build, "")
	}
	if p.job.Env.Bool("CI_DEBUG_SERVICES", false) {
		for _, name := range p.plan.ServiceContainers {
			p.streamLog(ctx, name, "[service:"+name+"] ")
		}
	}
}

// streamLog returns once the stream has been open for a moment, so that not even the shortest job
// ends without the container's first lines.
func (p *jobPod) streamLog(ctx context.Context, container, prefix string) {
	flowing := make(chan struct{})
	flow := sync.OnceFunc(func() { close(flowing) })
	p.tasks.Go(func() {
		defer flow()
		var log io.ReadCloser
		err := p.call(p.life, p.briefly, func(context.Context) (err error) {
			log, err = p.api().GetLogs(p.name, &corev1.PodLogOptions{Container: container, Follow: true}).Stream(p.life) // RBAC: get pods/log
			return err
		})
		if err != nil {
			p.log.Warnf("Cannot show the log of container %q: %v", container, err)
			return
		}
		defer time.AfterFunc(firstLinesPatience, flow).Stop()
		out := p.log.Container(prefix)
		_, _ = io.Copy(out, log) // it ends with the container or the job
		_, _ = out.Close(), log.Close()
	})
	select {
	case <-flowing:
	case <-ctx.Done():
	}
}
