package job

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/shells"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
	"github.com/gitlabrunner/gitlab-runner/internal/usage"
)

// measureTimeout bounds the wait for the pod's last figures. Those of the last heartbeat stand in for them.
const measureTimeout = 3 * time.Second

// Facts is what has been seen of a job, for its summary. It is saved with the job's state, so that a successor
// has it too.
type Facts struct {
	jobpod.Start

	Build  usage.Container `json:"build,omitzero"`
	Helper usage.Container `json:"helper,omitzero"`

	Cache     summary.CacheResult `json:"cache,omitempty"`
	CacheSave summary.CacheResult `json:"cache_save,omitempty"`
}

// withPod adds what the pod's handle has seen. A successor's handle has missed the pod's start.
func (f Facts) withPod(seen jobpod.Facts) Facts {
	f.Start = jobpod.Start{
		Node: cmp.Or(seen.Node, f.Node), Image: cmp.Or(seen.Image, f.Image), Room: cmp.Or(f.Room, seen.Room),
		Pulled: cmp.Or(f.Pulled, seen.Pulled), Ready: cmp.Or(f.Ready, seen.Ready),
	}
	f.Build.Size, f.Helper.Size = cmp.Or(seen.Sizes[driver.Build], f.Build.Size), cmp.Or(seen.Sizes[driver.Helper], f.Helper.Size)
	return f
}

// withUsage adds the driver's figures, for a job of that age.
func (f Facts) withUsage(lines driver.Usage, age time.Duration) Facts {
	f.Build.Usage = cmp.Or(usage.Parse(lines.Build, f.Build.Size, age), f.Build.Usage)
	f.Helper.Usage = cmp.Or(usage.Parse(lines.Helper, f.Helper.Size, age), f.Helper.Usage)
	return f
}

// observePod brings the facts up to date with the job's pod.
func (r *run) observePod() {
	if r.pod == nil {
		return
	}
	facts := r.state.Facts.withPod(r.pod.Facts())
	facts.Image = r.log.trace.Mask(facts.Image)
	if link := r.pod.Link(); link != nil {
		facts = facts.withUsage(link.Usage(), r.deps.Claim.Now().Sub(r.assignment.Received))
	}
	r.apply(observed{facts})
}

// observeStage notes what a stage's outcome tells.
func (r *run) observeStage(name shells.Stage, o outcome) {
	facts := r.state.Facts
	if name == shells.RestoreCache {
		facts.Cache = o.Cache
	} else {
		facts.CacheSave = cmp.Or(o.Cache, facts.CacheSave)
	}
	r.apply(observed{facts})
	if o.OutOfMemory {
		r.outOfMemory = append(r.outOfMemory, containerOf(name))
	}
}

// measure takes the last figures from the pod, and returns the lines with which the job's log ends.
func (r *run) measure(ctx context.Context) (lines []string) {
	if link := r.pod.Link(); link != nil && r.pod.Alive().Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, measureTimeout)
		defer cancel()
		link.Measure(ctx)
	}
	r.observePod()
	facts, seen := r.state.Facts, r.pod.Facts()
	if text := facts.Build.String(); text != "" {
		lines = append(lines, trace.Line(trace.Plain, "Usage of build: "+text))
	}
	if text := facts.Helper.String(); text != "" {
		lines = append(lines, trace.Line(trace.Plain, "Usage of helper: "+text))
	}
	seen.OutOfMemory = slices.Concat(seen.OutOfMemory, r.outOfMemory)
	for _, line := range usage.Explain(advise(facts, seen, r.state.Failure == nil), &r.deps.Runner.Kubernetes) {
		lines = append(lines, trace.Line(trace.Yellow, line))
	}
	return lines
}

// advise returns what to change in the sizes of the pod's containers.
func advise(facts Facts, seen jobpod.Facts, passed bool) (changes []usage.Change) {
	if seen.WholePod != (usage.Size{}) {
		// The containers share what the pod asks for, and the services' part of that is not measured.
		if len(seen.OutOfMemory) == 0 {
			return nil
		}
		if name := seen.OutOfMemory[0]; seen.Sizes[name].MemoryLimit == 0 {
			return usage.Advise("pod_", usage.Container{Size: seen.WholePod}, usage.OutOfMemory)
		}
		facts.Build.Usage, facts.Helper.Usage = usage.Usage{}, usage.Usage{}
	}
	byPrefix := map[string]usage.Container{"": facts.Build, "helper_": facts.Helper}
	endings := map[string]usage.Ending{}
	if !passed {
		endings[""], endings["helper_"] = usage.CutShort, usage.CutShort
	}
	for _, name := range seen.OutOfMemory {
		switch name {
		case driver.Build:
			endings[""] = usage.OutOfMemory
		case driver.Helper:
			endings["helper_"] = usage.OutOfMemory
		default:
			byPrefix["service_"], endings["service_"] = usage.Container{Size: seen.Sizes[name]}, usage.OutOfMemory
		}
	}
	for _, prefix := range slices.Sorted(maps.Keys(byPrefix)) {
		changes = append(changes, usage.Advise(prefix, byPrefix[prefix], endings[prefix])...)
	}
	return changes
}

// causeOf also knows the job that has waited for room in vain, whichever limit ended that.
func causeOf(s State) spec.Cause {
	cause := spec.CauseOf(s.Failure)
	if s.Facts.Node == "" && s.Facts.Room == summary.RoomWaited && (cause == spec.CauseSystem || cause == spec.CauseTimeout) {
		return spec.CauseNoRoom
	}
	return cause
}

// Summarize describes a job that has ended in a state. The manager adds the times that it has measured.
func Summarize(a spec.Assignment, s State) summary.Summary {
	p, facts := a.Payload, s.Facts
	cores := func(millicores int64) float64 { return float64(millicores) / 1000 }
	build, helper := facts.Build, facts.Helper
	sum := summary.Summary{
		Job: p.ID, Project: p.Info.ProjectID, ProjectPath: cmp.Or(p.Info.ProjectFullPath, p.Variables.Get("CI_PROJECT_PATH")),
		JobName: p.Info.Name, Pipeline: p.Info.PipelineID, ReceivedAt: a.Received.UTC().Truncate(time.Millisecond), Queued: p.Info.QueuedSeconds,
		Cause: causeOf(s), Node: facts.Node, Image: facts.Image, ReplacedPods: s.Attempt,
		Room: facts.Room, Pulled: facts.Pulled, Cache: facts.Cache, CacheSave: facts.CacheSave,

		MemoryRequest: build.Size.MemoryRequest, MemoryLimit: build.Size.MemoryLimit, MemoryPeak: build.Usage.MemoryPeak,
		CPURequest: cores(build.Size.CPURequest), CPULimit: cores(build.Size.CPULimit),
		CPUSeconds: summary.Seconds(build.Usage.CPU), CPUMean: cores(build.Usage.CPUMean()), CPUPeak: cores(build.Usage.CPUPeak),

		HelperMemoryRequest: helper.Size.MemoryRequest, HelperMemoryPeak: helper.Usage.MemoryPeak,
		HelperCPURequest: cores(helper.Size.CPURequest), HelperCPUSeconds: summary.Seconds(helper.Usage.CPU),
	}
	if s.Failure != nil {
		sum.FailureReason, sum.ExitCode = s.Failure.Reason, s.Failure.ExitCode
	}
	if s.Pod != nil && s.Pod.UID != "" {
		sum.Namespace, sum.Pod = s.Pod.Namespace, s.Pod.Name
	}
	if !facts.Ready.IsZero() {
		sum.Startup = summary.Seconds(facts.Ready.Sub(a.Received))
	}
	if build.Usage.Throttled != nil {
		sum.CPUThrottled = new(summary.Seconds(*build.Usage.Throttled))
	}
	return sum
}
