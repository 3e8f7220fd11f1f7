package pod

import (
	"context"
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

// failedPull is a container whose image the kubelet could not pull at its last try.
type failedPull struct {
	fault    *jobpod.Fault
	patience time.Duration
}

func failedPulls(pod *corev1.Pod) (pulls []failedPull) {
	reasons := []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable", "SignatureValidationFailed"}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		// The kubelet's own rate limit is no failure, since it tries again.
		if waiting == nil || !slices.Contains(reasons, waiting.Reason) || strings.Contains(waiting.Message, "pull QPS exceeded") {
			continue
		}
		reason, patience := classifyPull(waiting.Message)
		fault := broken(reason, "cannot pull image %q for container %q (%s)",
			containerOf(pod, status.Name).Image, status.Name, detail(waiting.Reason, waiting.Message))
		fault.Container, fault.Failure.Cause = status.Name, spec.CauseImagePull
		pulls = append(pulls, failedPull{fault, patience})
	}
	return pulls
}

// outage is a failed pull that may pass. It keeps the first fault, because between two tries an older
// kubelet says only that it is backing off.
type outage struct {
	fault  *jobpod.Fault
	giveUp time.Time
}

// pullState is what a failed pull means for the pod.
type pullState int

const (
	pullIsFinal pullState = iota
	outageBegins
	outageLasts
	outageIsOverdue
)

// pullStateOf takes the container's outage, if it has one. A container that has another pull policy goes on
// to that at once.
func pullStateOf(pull failedPull, known *outage, now time.Time) pullState {
	switch {
	case pull.fault.Remedy != jobpod.NoRemedy, pull.fault.Failure.Reason == spec.ConfigurationError, known == nil && pull.patience == 0:
		return pullIsFinal
	case known == nil:
		return outageBegins
	case now.Before(known.giveUp):
		return outageLasts
	}
	return outageIsOverdue
}

// hasTryThatDidNotFail reports whether a pull for the container is under way, or has worked. Only events
// tell, because a kubelet leaves the last error in the pod's status until all of the pod's pulls have ended.
func hasTryThatDidNotFail(events []corev1.Event, container string) bool {
	var open int32
	for _, event := range events {
		switch {
		case !isAbout(event, container):
		case event.Reason == "Pulling":
			open += event.Count
		case event.Reason == "Failed" && strings.Contains(event.Message, "Failed to pull image"):
			open -= event.Count
		}
	}
	return open > 0
}

// pullWatch follows the failed pulls of one pod. It is for one goroutine.
type pullWatch struct {
	api     api
	outages map[string]*outage // by container
}

// check returns the first failed pull that is not worth waiting out, or nil.
func (w *pullWatch) check(ctx context.Context, pod *corev1.Pod) *jobpod.Fault {
	opts := w.api.opts
	for _, pull := range failedPulls(pod) {
		container := pull.fault.Container
		if policies, next := opts.Plan.PullPolicies[container], opts.PullAttempts[container]+1; next < len(policies) {
			pull.fault.Remedy, pull.fault.PullPolicy = jobpod.NextPullPolicy, string(policies[next])
		}
		switch pullStateOf(pull, w.outages[container], time.Now()) {
		case pullIsFinal:
			return pull.fault
		case outageBegins:
			w.outages[container] = &outage{pull.fault, time.Now().Add(pull.patience)}
			opts.Log.Warnf("%s. The node tries again, for up to %s.", pull.fault, pull.patience)
		case outageLasts:
		case outageIsOverdue:
			if !hasTryThatDidNotFail(w.api.events(ctx, pod), container) {
				return w.outages[container].fault
			}
		}
	}
	return nil
}
