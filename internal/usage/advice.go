package usage

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
)

const (
	mebibyte = 1 << 20
	// A request is far from the use only if they differ by at least this much.
	memoryGap, cpuGap = 256 * mebibyte, 500
	// MinBusy is how long a container must have worked for its mean CPU to say anything.
	MinBusy = 10 * time.Second
)

// MemoryRequestFor returns the request for a peak: a quarter more, in steps of 64 MiB.
func MemoryRequestFor(peak int64) int64 { return roundUp(peak+peak/4, 64*mebibyte) }

// CPURequestFor returns the request for a mean, both in millicores: a quarter more, in steps of 100.
func CPURequestFor(mean int64) int64 { return roundUp(mean+mean/4, 100) }

func roundUp(n, step int64) int64 { return max(1, (n+step-1)/step) * step }

// Ending is how a container's work ended.
type Ending int

// The endings.
const (
	Finished Ending = iota
	// CutShort is for a job that has failed, and so may have used less than it needs.
	CutShort
	OutOfMemory
)

// Change is a new value for a key of [runners.kubernetes].
type Change struct{ Key, Value, Why string }

// Advise returns what to change in a container's size. prefix begins the keys of that size, such as "helper_".
func Advise(prefix string, c Container, ending Ending) []Change {
	size, used := c.Size, c.Usage
	var changes []Change
	add := func(key, value, why string) { changes = append(changes, Change{prefix + key, value, why}) }

	memory := AtMost(MemoryRequestFor(used.MemoryPeak), size.MemoryLimit)
	switch {
	case ending == OutOfMemory && size.MemoryLimit > 0:
		add("memory_limit", Memory(2*size.MemoryLimit), "it ran out of memory at its limit")
	case ending == OutOfMemory:
		add("memory_request", Memory(max(memory, 2*size.MemoryRequest, memoryGap)), "its node ran out of memory")
	case used.MemoryPeak > 0:
		if why := mismatch(size.MemoryRequest, used.MemoryPeak, memory, memoryGap, ending); why != "" {
			add("memory_request", Memory(memory), why)
		}
	}

	if used.Busy < MinBusy || used.CPU == 0 {
		return changes
	}
	cpu := AtMost(CPURequestFor(used.CPUMean()), size.CPULimit)
	if used.Throttled != nil && *used.Throttled > used.Busy/4 {
		add("cpu_limit", CPU(2*size.CPULimit), "its limit slowed it down")
	} else if why := mismatch(size.CPURequest, used.CPUMean(), cpu, cpuGap, ending); why != "" {
		add("cpu_request", CPU(cpu), why)
	}
	return changes
}

// AtMost keeps a request within a limit, if there is one.
func AtMost(n, limit int64) int64 { return min(n, cmp.Or(limit, n)) }

// mismatch says how a request is far from the use, or is empty.
func mismatch(request, used, advised, gap int64, ending Ending) string {
	switch {
	case used > request+max(request/4, gap):
		return "it used much more than it asked for"
	case request >= max(2*advised, advised+gap) && ending == Finished:
		return "it used much less than it asked for"
	}
	return ""
}

// Explain returns the lines that tell a job's author how to make the changes: by a variable where the runner
// allows that value, and else in config.toml.
func Explain(changes []Change, k *common.KubernetesConfig) []string {
	var variables, keys []string
	for _, c := range changes {
		value, _ := common.ParseQuantity(c.Value)
		most, allowed := common.ParseQuantity(maxOverwrites(k)[c.Key])
		if allowed && value.Cmp(most) <= 0 {
			variables = append(variables, fmt.Sprintf("  KUBERNETES_%s: %q  # %s", strings.ToUpper(c.Key), c.Value, c.Why))
		} else {
			keys = append(keys, fmt.Sprintf("  %s = %q  # %s", c.Key, c.Value, c.Why))
		}
	}
	var lines []string
	if len(variables) > 0 {
		lines = append([]string{"To size this job better, add to its variables:"}, variables...)
	}
	if len(keys) > 0 {
		lines = append(lines, "To size this job better, the runner's operator can set this in config.toml, or let jobs set it with its *_overwrite_max_allowed key:")
	}
	return append(lines, keys...)
}

// maxOverwrites holds, for each key that Advise names, the most that a job may set it to.
func maxOverwrites(k *common.KubernetesConfig) map[string]string {
	return map[string]string{
		"cpu_request":            k.CPURequestOverwriteMaxAllowed,
		"cpu_limit":              k.CPULimitOverwriteMaxAllowed,
		"memory_request":         k.MemoryRequestOverwriteMaxAllowed,
		"memory_limit":           k.MemoryLimitOverwriteMaxAllowed,
		"helper_cpu_request":     k.HelperCPURequestOverwriteMaxAllowed,
		"helper_cpu_limit":       k.HelperCPULimitOverwriteMaxAllowed,
		"helper_memory_request":  k.HelperMemoryRequestOverwriteMaxAllowed,
		"helper_memory_limit":    k.HelperMemoryLimitOverwriteMaxAllowed,
		"service_memory_request": k.ServiceMemoryRequestOverwriteMaxAllowed,
		"service_memory_limit":   k.ServiceMemoryLimitOverwriteMaxAllowed,
		"pod_memory_request":     k.PodMemoryRequestOverwriteMaxAllowed,
		"pod_memory_limit":       k.PodMemoryLimitOverwriteMaxAllowed,
	}
}
