package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/usage"
)

// Facts implements job.Pod.
func (p *Pod) Facts() jobpod.Facts {
	pod := p.api.opts.Plan.Pod
	if p.monitor != nil {
		pod = p.monitor.tracker.pod()
	}
	facts := jobpod.Facts{Start: p.progress.start(), Sizes: map[string]usage.Size{}}
	facts.Node, facts.Image = pod.Spec.NodeName, containerOf(pod, driver.Build).Image
	if facts.Node == "" && facts.Room == summary.RoomPausePod {
		facts.Room = summary.RoomWaited
	}
	if pod.Spec.Resources != nil {
		facts.WholePod = sizeOf(*pod.Spec.Resources)
	}
	for _, name := range slices.Concat([]string{driver.Build, driver.Helper}, p.api.opts.Plan.ServiceContainers) {
		facts.Sizes[name] = sizeOf(containerOf(pod, name).Resources)
		if end := statusOf(pod, name).State.Terminated; end != nil && end.Reason == "OOMKilled" {
			facts.OutOfMemory = append(facts.OutOfMemory, name)
		}
	}
	return facts
}

func sizeOf(r corev1.ResourceRequirements) usage.Size {
	return usage.Size{
		CPURequest: r.Requests.Cpu().MilliValue(), CPULimit: r.Limits.Cpu().MilliValue(),
		MemoryRequest: r.Requests.Memory().Value(), MemoryLimit: r.Limits.Memory().Value(),
	}
}
