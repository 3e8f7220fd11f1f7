package network

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
)

const (
	maxAttempts    = 5
	firstBackoff   = 100 * time.Millisecond
	longestBackoff = 800 * time.Millisecond
)

// retrying repeats a call while GitLab answers that it is busy, and returns the last answer.
func (c *Client) retrying(ctx context.Context, r call) (answer, error) {
	waits := backoff.New(firstBackoff, longestBackoff)
	for attempt := 1; ; attempt++ {
		got, err := c.once(ctx, r)
		if err != nil || attempt == maxAttempts || !transient(got.status) {
			return got, err
		}
		wait := cmp.Or(gitlabhttp.RetryAfter(got.header, c.clock.Now()), waits.Next())
		if c.sleep(ctx, wait) != nil {
			return got, nil
		}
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
