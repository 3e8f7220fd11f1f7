package network

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	maxAttempts  = 5
	firstBackoff = 100 * time.Millisecond
	// maxServerWait caps a wait that a header asks for, so that a wrong clock cannot silence the runner.
	maxServerWait = 15 * time.Minute
)

// retrying repeats a call while GitLab answers that it is busy, and returns the last answer.
func (c *Client) retrying(ctx context.Context, r call) (answer, error) {
	for attempt := 1; ; attempt++ {
		got, err := c.once(ctx, r)
		if err != nil || attempt == maxAttempts || !transient(got.status) {
			return got, err
		}
		wait := retryAfter(got.header, c.clock.Now())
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

// retryAfter returns the wait that a response asks for, or zero.
func retryAfter(header http.Header, now time.Time) time.Duration {
	// A date is measured against the server's own clock, where it gives one.
	if sent, ok := parseDate(header.Get("Date")); ok {
		now = sent
	}
	for _, name := range []string{"RateLimit-ResetTime", "Retry-After"} {
		if at, ok := parseDate(header.Get(name)); ok && at.After(now) {
			return min(at.Sub(now), maxServerWait)
		}
	}
	return seconds(header.Get("Retry-After"))
}

func parseDate(text string) (time.Time, bool) {
	at, err := time.Parse(time.RFC1123, text)
	return at, err == nil
}

// seconds reads a header's count of seconds. Anything but a positive number is zero.
func seconds(text string) time.Duration {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n <= 0 {
		return 0
	}
	return time.Duration(min(n, int64(maxServerWait/time.Second))) * time.Second
}
