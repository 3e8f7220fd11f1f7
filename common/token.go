package common

import (
	"regexp"
	"strings"
)

// tokenPrefix matches the part of a token that only tells its kind.
var tokenPrefix = regexp.MustCompile(`^(?:glrt-(?:t[1-3]_)?|t[1-3]_|glrtr-)?(?:glcbt-)?(?:GR[[:xdigit:]]{7})?`)

var (
	oddStart = regexp.MustCompile(`^[^[:alnum:]]`)
	oddEnd   = regexp.MustCompile(`[^[:alnum:]]$`)
)

// ShortenToken returns the nine characters by which a token is known in logs, pod names, labels and
// cache paths. Like a label's value, they start and end with a letter or a digit.
func ShortenToken(token string) string {
	body := token[len(tokenPrefix.FindString(token)):]
	length := min(len(body), 9)
	if oddStart.MatchString(body) {
		body = "r" + body
	}
	return oddEnd.ReplaceAllString(body[:length], "r")
}

// IsAuthenticationToken reports whether a token belongs to a runner that was created in GitLab's UI or API.
func IsAuthenticationToken(token string) bool { return strings.HasPrefix(token, "glrt-") }
