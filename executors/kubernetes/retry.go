package kubernetes

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
)

const firstRetryWait = 250 * time.Millisecond

// refusal sorts the errors of API calls by what could end them.
type refusal int

const (
	final        refusal = iota // nothing
	unavailable                 // the server, or a webhook behind it, coming back
	quotaFull                   // other pods ending
	unauthorized                // a grant; a server that has just started also refuses for a moment
	unready                     // a controller catching up with a new namespace
)

func refusalOf(err error) refusal {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return unavailable
	}
	switch status := answer.Status(); {
	case strings.Contains(status.Message, "denied the request"):
		return final
	case status.Code == http.StatusForbidden && strings.Contains(status.Message, "exceeded quota"):
		return quotaFull
	case status.Code == http.StatusUnauthorized, status.Code == http.StatusForbidden && strings.Contains(status.Message, "cannot create resource"):
		return unauthorized
	case status.Code == http.StatusForbidden && containsAny(status.Message, "status unknown for quota", `serviceaccount "default" not found`, "not yet ready to handle request"):
		return unready
	case status.Code >= http.StatusInternalServerError, status.Code == http.StatusTooManyRequests,
		apierrors.IsConflict(err) && strings.Contains(status.Message, "resourcequotas"):
		return unavailable
	}
	return final
}

// isSetupFault reports whether a pod was refused for the lack of something that the config names.
func isSetupFault(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
		refusalOf(err) == final && containsAny(err.Error(), "error looking up service account", "no PriorityClass with name", "RuntimeClass \"")
}

var quotaAmounts = regexp.MustCompile(`requested: (\S+), used: \S+, limited: (\S+)`)

// fitsEmptyQuota reports whether the pod that a quota refused in these words would fit if it were alone.
// If not, there is no use in pause pods giving way.
func fitsEmptyQuota(refusal string) bool {
	match := quotaAmounts.FindStringSubmatch(refusal)
	if match == nil {
		return true
	}
	limits := amounts(match[2])
	for name, requested := range amounts(match[1]) {
		if limit, limited := limits[name]; limited && requested.Cmp(limit) > 0 {
			return false
		}
	}
	return true
}

func amounts(list string) map[string]resource.Quantity {
	found := map[string]resource.Quantity{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if amount, err := resource.ParseQuantity(text); err == nil {
			found[name] = amount
		}
	}
	return found
}

// triesFor returns how often retry_limits allows a call that fails with err, or 0.
func triesFor(err error, limits map[string]int) int {
	tries := 0
	for text, limit := range limits {
		if strings.Contains(err.Error(), text) {
			tries = max(tries, limit)
		}
	}
	return tries
}

// call makes an API call, and again for as long as again says so. Each try has its own time limit.
func (h *Host) call(ctx context.Context, again func(err error, tries int) bool, do func(context.Context) error) error {
	k := &h.job.Runner.Kubernetes
	for tries, wait := 1, firstRetryWait; ; tries, wait = tries+1, min(2*wait, time.Hour) {
		limited, cancel := context.WithTimeout(ctx, callTimeout)
		err := do(limited)
		cancel()
		if err == nil || ctx.Err() != nil || !again(err, tries) && tries >= triesFor(err, k.RetryLimits) {
			return err
		}
		if h.sleep(ctx, min(wait, k.GetRetryBackoffMax())) != nil {
			return err
		}
	}
}

// briefly is for calls that the job can do without.
func (h *Host) briefly(err error, tries int) bool {
	return refusalOf(err) == unavailable && tries < h.job.Runner.Kubernetes.GetRetryLimit()
}

// stubbornly is for calls that only their context ends. A server that has just started refuses
// everyone for a moment, so a refusal after an outage gets a few tries too.
func (h *Host) stubbornly() func(error, int) bool {
	refusals, outage := 0, false
	return func(err error, _ int) bool {
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			refusals++
			return outage && refusals < h.job.Runner.Kubernetes.GetRetryLimit()
		}
		outage = refusalOf(err) == unavailable
		return outage
	}
}
