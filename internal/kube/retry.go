package kube

import (
	"context"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
)

const (
	// CallTimeout bounds one API call, so that a connection that has gone silent is noticed.
	CallTimeout    = 20 * time.Second
	firstRetryWait = 250 * time.Millisecond
)

// Call is one try of an API call.
type Call = func(context.Context) error

// Retry makes a call, and again for as long as again or retry_limits says so. It returns the last error.
func Retry(ctx context.Context, k *common.KubernetesConfig, again func(err error, tries int) bool, call Call) error {
	waits := backoff.New(firstRetryWait, k.GetRetryBackoffMax())
	for tries := 1; ; tries++ {
		limited, cancel := context.WithTimeout(ctx, CallTimeout)
		err := call(limited)
		cancel()
		if err == nil || ctx.Err() != nil || !again(err, tries) && tries >= triesFor(err, k.RetryLimits) {
			return err
		}
		if waits.Wait(ctx) != nil {
			return err
		}
	}
}

// RetryLimited is for calls that the job can do without.
func RetryLimited(ctx context.Context, k *common.KubernetesConfig, call Call) error {
	return Retry(ctx, k, func(err error, tries int) bool { return KindOf(err) == Unavailable && tries < k.GetRetryLimit() }, call)
}

// RetryUntilDone waits out any outage. A server that has just started refuses everyone for a moment, so a
// refusal that follows an outage gets a few tries too.
func RetryUntilDone(ctx context.Context, k *common.KubernetesConfig, call Call) error {
	triesLeft := 0
	return Retry(ctx, k, func(err error, _ int) bool {
		switch KindOf(err) {
		case Unavailable:
			triesLeft = k.GetRetryLimit()
			return true
		case Unauthorized, NotReady:
			triesLeft--
			return triesLeft > 0
		default:
			return false
		}
	}, call)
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
