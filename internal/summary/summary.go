// Package summary is the entry with which the manager's log closes each job. Its field names are stable, and
// docs/reference/usage.md describes them. A field that is not known is left out.
package summary

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Room says how a job's pod came by its place on a node.
type Room string

// The ways.
const (
	RoomFree     Room = "free"
	RoomPausePod Room = "pause_pod" // the scheduler preempted a pod for it
	RoomWaited   Room = "waited"    // for a new node or a quota, perhaps in vain
)

// CacheResult is how restoring or saving a job's caches went.
type CacheResult string

// The results. An error with any cache outweighs a hit, and a hit outweighs a miss.
const (
	CacheHit   CacheResult = "hit"
	CacheMiss  CacheResult = "miss"
	CacheSaved CacheResult = "saved"
	CacheError CacheResult = "error"
)

// IsKnown reports whether r is one of the results, or empty.
func (r CacheResult) IsKnown() bool {
	return slices.Contains([]CacheResult{"", CacheHit, CacheMiss, CacheSaved, CacheError}, r)
}

// Summary describes a job that has ended. Sizes and usage with no prefix are those of the build container.
type Summary struct {
	Job         int64  `json:"job"`
	Project     int64  `json:"project"`
	ProjectPath string `json:"project_path,omitempty"`
	JobName     string `json:"job_name,omitempty"`
	Pipeline    int64  `json:"pipeline,omitempty"`

	Cause         spec.Cause         `json:"cause"`
	FailureReason spec.FailureReason `json:"failure_reason,omitempty"`
	ExitCode      int                `json:"exit_code,omitempty"`

	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
	Node      string `json:"node,omitempty"`
	Image     string `json:"image,omitempty"`
	// ReplacedPods counts the job's earlier pods.
	ReplacedPods int `json:"replaced_pods,omitempty"`

	// Queued is the time in GitLab's queue. The others count from ReceivedAt: until the pod had a node, until
	// it was ready, and until the job's end. All are in seconds.
	ReceivedAt time.Time `json:"received_at"`
	Queued     float64   `json:"queued_s,omitempty"`
	Waiting    *float64  `json:"waiting_s,omitempty"`
	Startup    float64   `json:"startup_s,omitempty"`
	Duration   float64   `json:"duration_s"`

	Room      Room        `json:"room,omitempty"`
	Pulled    *bool       `json:"pulled,omitempty"`
	Cache     CacheResult `json:"cache,omitempty"`
	CacheSave CacheResult `json:"cache_save,omitempty"`

	MemoryRequest int64    `json:"memory_request_bytes,omitempty"`
	MemoryLimit   int64    `json:"memory_limit_bytes,omitempty"`
	MemoryPeak    int64    `json:"memory_peak_bytes,omitempty"`
	CPURequest    float64  `json:"cpu_request_cores,omitempty"`
	CPULimit      float64  `json:"cpu_limit_cores,omitempty"`
	CPUSeconds    float64  `json:"cpu_seconds,omitempty"`
	CPUMean       float64  `json:"cpu_mean_cores,omitempty"`
	CPUPeak       float64  `json:"cpu_peak_cores,omitempty"`
	CPUThrottled  *float64 `json:"cpu_throttled_seconds,omitempty"`

	HelperMemoryRequest int64   `json:"helper_memory_request_bytes,omitempty"`
	HelperMemoryPeak    int64   `json:"helper_memory_peak_bytes,omitempty"`
	HelperCPURequest    float64 `json:"helper_cpu_request_cores,omitempty"`
	HelperCPUSeconds    float64 `json:"helper_cpu_seconds,omitempty"`
}

// Seconds gives a time to the millisecond.
func Seconds(d time.Duration) float64 { return d.Round(time.Millisecond).Seconds() }

// OnNode returns the seconds for which the job's pod held its requests.
func (s Summary) OnNode() float64 {
	switch {
	case s.Node == "":
		return 0
	case s.Waiting == nil:
		// After a takeover only the time until the pod was ready is known.
		return max(0, s.Duration-s.Startup)
	}
	return max(0, s.Duration-*s.Waiting)
}

// Fields returns the summary as the fields of a log entry.
func (s Summary) Fields() (fields map[string]any) {
	text, _ := json.Marshal(s) // Plain data always encodes.
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&fields)
	return fields
}
