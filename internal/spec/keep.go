package spec

import (
	"fmt"
	"strconv"
	"time"
)

// KeepVariable is how a job asks that its pod be kept if it fails.
const KeepVariable = "KUBERNETES_KEEP_FAILED_POD"

// KeepFor returns how long the job's pod is to be kept after a failure, and a warning if that is not what the job has asked for.
func (j *Job) KeepFor() (span time.Duration, warning string) {
	return keepFor(j.Get(KeepVariable), j.Runner.Kubernetes.KeepFailedPodsFor)
}

func keepFor(asked string, most time.Duration) (span time.Duration, warning string) {
	span, notSpan := time.ParseDuration(asked)
	yes, notBool := strconv.ParseBool(asked)
	switch {
	case asked == "", notBool == nil && !yes, notSpan == nil && span == 0:
		return 0, ""
	case most <= 0:
		return 0, "Ignoring " + KeepVariable + ": this runner does not set keep_failed_pods_for"
	case yes:
		return most, ""
	case notSpan != nil || span < 0:
		return 0, "Ignoring " + KeepVariable + `: it is neither "true" nor a duration such as 10m`
	case span > most:
		return most, fmt.Sprintf("%s is cut to this runner's keep_failed_pods_for, %s", KeepVariable, most)
	}
	return span, ""
}
