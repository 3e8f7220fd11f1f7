// Package gitlabhttp reads what the manager and the helper both need to call GitLab: its address, and
// the waits that it asks for.
package gitlabhttp

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// MaxWait caps a wait that a header asks for, so that a wrong clock cannot silence the runner.
const MaxWait = 15 * time.Minute

// BaseURL returns GitLab's address without a closing slash or the /ci of old configs. ok is false unless
// it is an http or https address.
func BaseURL(configured string) (base *url.URL, ok bool) {
	given, err := url.Parse(strings.TrimSpace(configured))
	if err != nil || given.Host == "" || (given.Scheme != "http" && given.Scheme != "https") {
		return nil, false
	}
	path := strings.TrimSuffix(strings.TrimRight(given.Path, "/"), "/ci")
	return &url.URL{Scheme: given.Scheme, User: given.User, Host: given.Host, Path: path}, true
}

// RetryAfter returns the wait that a response asks for, or zero.
func RetryAfter(header http.Header, now time.Time) time.Duration {
	// A date is measured against the server's own clock, where it gives one.
	if sent, err := time.Parse(time.RFC1123, header.Get("Date")); err == nil {
		now = sent
	}
	for _, name := range []string{"RateLimit-ResetTime", "Retry-After"} {
		if at, err := time.Parse(time.RFC1123, header.Get(name)); err == nil && at.After(now) {
			return min(at.Sub(now), MaxWait)
		}
	}
	return Seconds(header.Get("Retry-After"))
}

// Seconds reads a header's count of seconds. Anything but a positive number is zero.
func Seconds(text string) time.Duration {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n <= 0 {
		return 0
	}
	return time.Duration(min(n, int64(MaxWait/time.Second))) * time.Second
}
