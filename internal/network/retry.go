package network

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
)

const (
	maxAttempts  = 5
	firstBackoff = 100 * time.Millisecond
)

// retrying repeats a call while GitLab answers that it is busy, and returns the last answer.
func (c *Client) retrying(ctx context.Context, r call) (answer, error) {
	for attempt := 1; ; attempt++ {
		got, err := c.once(ctx, r)
		if err != nil || attempt == maxAttempts || !transient(got.status) {
			return got, err
		}
		wait := gitlabhttp.RetryAfter(got.header, c.clock.Now())
		if wait == 0 {
			wait = firstBackoff<<(attempt-1) + rand.N(firstBackoff) //nolint:gosec // Jitter need not be secret.
		}
		if !c.sleep(ctx, wait) {
			return got, nil
		}
	}
}

// sleep reports whether the whole time passed.
func (c *Client) sleep(ctx context.Context, d time.Duration) bool {
	timer := c.clock.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C():
		return true
	case <-ctx.Done():
		return false
	}
}

func transient(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	// Proxies such as Cloudflare report a missing origin with codes of their own.
	return status > http.StatusNetworkAuthenticationRequired
}
