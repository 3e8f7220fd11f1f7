// Package usage holds what a job's containers have used beside what they asked for, and advises on their size.
//
// The figures come from inside the pod, where the job can forge them. They are bounded, shown and counted, and
// nothing is decided by them.
package usage

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Bounds on the figures of a container that has no limit.
const (
	maxMemory = 32 << 40
	maxCPU    = 1024 * 1000
)

// Size is what a container asks for, with CPU in millicores and memory in bytes. Zero is not set.
type Size struct {
	CPURequest    int64 `json:"cpu_request,omitempty"`
	CPULimit      int64 `json:"cpu_limit,omitempty"`
	MemoryRequest int64 `json:"memory_request,omitempty"`
	MemoryLimit   int64 `json:"memory_limit,omitempty"`
}

// Usage is what a container has used. Zero is a figure that could not be had.
type Usage struct {
	// MemoryPeak is in bytes, and leaves out the page cache.
	MemoryPeak int64         `json:"memory_peak,omitempty"`
	CPU        time.Duration `json:"cpu,omitempty"`
	// CPUPeak is in millicores, over about a second.
	CPUPeak int64 `json:"cpu_peak,omitempty"`
	// Throttled is nil without a CPU limit.
	Throttled *time.Duration `json:"throttled,omitempty"`
	// Busy is how long the container has run stages.
	Busy time.Duration `json:"busy,omitempty"`
}

// Parse reads a line of the driver's usage.sh, for a container of that size in a job of that age. It leaves out
// any figure that such a container cannot have reached.
func Parse(line string, size Size, age time.Duration) (u Usage) {
	fields := strings.Fields(line)
	if len(fields) != 5 {
		return u
	}
	figure := func(i int, most int64) (int64, bool) {
		n, err := strconv.ParseInt(fields[i], 10, 64)
		if err != nil || n < 0 || n > most {
			return 0, false
		}
		return n, true
	}
	// A CPU limit holds only on average, and two clocks are compared.
	cores, micros := 2*cmp.Or(size.CPULimit, maxCPU), (age + time.Second).Microseconds()
	u.MemoryPeak, _ = figure(0, 2*cmp.Or(size.MemoryLimit, maxMemory))
	u.MemoryPeak = min(u.MemoryPeak, cmp.Or(size.MemoryLimit, maxMemory))
	cpu, _ := figure(1, micros/1000*cores)
	u.CPUPeak, _ = figure(2, cores)
	if throttled, ok := figure(3, micros/1000*maxCPU); ok && size.CPULimit > 0 {
		u.Throttled = new(time.Duration(throttled) * time.Microsecond)
	}
	busy, _ := figure(4, micros)
	// A mean over the limit comes from forged figures, or from work that was done outside the stages.
	if cpu > busy/1000*cores {
		busy = 0
	}
	u.CPU, u.Busy = time.Duration(cpu)*time.Microsecond, time.Duration(busy)*time.Microsecond
	if u.CPUPeak > 0 {
		// The peak misses what a stage uses in its first and last moments, but cannot have been below the mean.
		u.CPUPeak = max(u.CPUPeak, u.CPUMean())
	}
	return u
}

// CPUMean is in millicores. It is zero for a container that was busy for less than a second.
func (u Usage) CPUMean() int64 {
	if u.Busy < time.Second {
		return 0
	}
	return int64(1000 * u.CPU.Seconds() / u.Busy.Seconds())
}

// Container is one container's size and usage.
type Container struct {
	Size  Size  `json:"size,omitzero"`
	Usage Usage `json:"usage,omitzero"`
}

// String says what the container has used beside what it asked for. It is empty if no figure could be had.
func (c Container) String() string {
	var parts []string
	u := c.Usage
	if u.MemoryPeak > 0 {
		parts = append(parts, fmt.Sprintf("memory %s at peak%s", Memory(u.MemoryPeak), asked(Memory, c.Size.MemoryRequest, c.Size.MemoryLimit)))
	}
	if u.CPU > 0 {
		text := fmt.Sprintf("CPU %.2fs", u.CPU.Seconds())
		if mean := u.CPUMean(); mean > 0 {
			text += ", " + CPU(mean) + " on average"
		}
		if u.CPUPeak > 0 {
			text += ", " + CPU(u.CPUPeak) + " at peak"
		}
		if u.Throttled != nil {
			text += fmt.Sprintf(", throttled for %.1fs", u.Throttled.Seconds())
		}
		parts = append(parts, text+asked(CPU, c.Size.CPURequest, c.Size.CPULimit))
	}
	return strings.Join(parts, "; ")
}

func asked(format func(int64) string, request, limit int64) string {
	switch {
	case request == 0:
		return " (no request)"
	case limit == 0:
		return fmt.Sprintf(" (request %s)", format(request))
	}
	return fmt.Sprintf(" (request %s, limit %s)", format(request), format(limit))
}

// Memory writes bytes as a Kubernetes quantity, rounded up to whole MiB.
func Memory(bytes int64) string {
	mib := (bytes + mebibyte - 1) / mebibyte
	if mib%1024 == 0 {
		return fmt.Sprintf("%dGi", mib/1024)
	}
	return fmt.Sprintf("%dMi", mib)
}

// CPU writes millicores as a Kubernetes quantity.
func CPU(millicores int64) string {
	if millicores%1000 == 0 {
		return strconv.FormatInt(millicores/1000, 10)
	}
	return fmt.Sprintf("%dm", millicores)
}
