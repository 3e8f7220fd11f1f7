package pod

import (
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// A kubelet tries a pull again after about 10, 30 and 70 seconds.
const (
	outagePatience = 60 * time.Second
	// A name that cannot be looked up is more often wrong than down, so it gets one more try.
	lookupPatience = 20 * time.Second
)

// imageText matches where a runtime's message may hold an image's name: in quotes, or in a word with a slash.
var imageText = regexp.MustCompile(`\\?"[^"]*"|\S*/\S*`)

// pullCause takes the image's name, which the job chooses, out of a runtime's message. What is left is
// matched by phrases that no name can hold.
func pullCause(message string) string {
	message = strings.ToLower(strings.ReplaceAll(message, "i/o timeout", "timed out"))
	return imageText.ReplaceAllString(strings.ReplaceAll(message, "%2f", "/"), "")
}

// classifyPull tells a registry that cannot be reached from an image that is not there. patience is for how
// long the kubelet's further tries are worth waiting for.
func classifyPull(message string) (reason spec.FailureReason, patience time.Duration) {
	switch cause := pullCause(message); {
	case containsAny(cause, "no such host", " x509: ", " tls: "):
		return spec.DependencyFailure, 0
	case containsAny(cause, ": lookup "):
		return spec.DependencyFailure, lookupPatience
	case containsAny(cause, "dial tcp", "dial udp", "timed out", "timeout exceeded", "timeout awaiting", "gateway timeout",
		"deadline exceeded", "connection refused", "connection reset", "handshake timeout", "is unreachable", "too many requests",
		"toomanyrequests: ", "service unavailable", "bad gateway", "internal server error", ": eof", "unexpected eof"):
		return spec.DependencyFailure, outagePatience
	case containsAny(cause, "not found", "manifest unknown", "access denied", "is denied", "denied: ", "unauthorized: ", "401 unauthorized",
		"403 forbidden", "authorization failed", "not present"):
		return spec.ConfigurationError, 0
	}
	return spec.ImagePullFailure, 0
}

func (m *monitor) offerNextPullPolicy(fault *jobpod.Fault) {
	policies := m.api.opts.Plan.PullPolicies[fault.Container]
	if next := m.api.opts.PullAttempts[fault.Container] + 1; next < len(policies) {
		fault.Remedy, fault.PullPolicy = jobpod.NextPullPolicy, string(policies[next])
	}
}

// outage is a failed pull that may pass.
type outage struct {
	failure *spec.Failure
	giveUp  time.Time
}

// waitsOutLocked reports whether the fault is a failed pull for whose next try the job waits. A container
// that has another pull policy goes on to that at once.
func (m *monitor) waitsOutLocked(pod *corev1.Pod, fault *jobpod.Fault) bool {
	if fault.Container == "" || fault.Remedy != jobpod.NoRemedy {
		return false
	}
	status := find(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(s corev1.ContainerStatus) bool { return s.Name == fault.Container })
	reason, patience := classifyPull(status.State.Waiting.Message)
	first, known := m.outages[fault.Container]
	switch {
	case !known && patience > 0:
		m.outages[fault.Container] = outage{fault.Failure, time.Now().Add(patience)}
		m.api.opts.Log.Warnf("%s. The node tries again, for up to %s.", fault, patience)
		return true
	case !known, reason == spec.ConfigurationError:
		return false
	}
	// Between two tries, an older kubelet says only that it is backing off.
	fault.Failure = first.failure
	return time.Now().Before(first.giveUp)
}
