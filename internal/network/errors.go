package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
)

const maxMessage = 500

// ErrForbidden matches a StatusError with which GitLab refused a token.
var ErrForbidden = errors.New("GitLab refused the token")

// StatusError is an answer other than the one that a call expects.
type StatusError struct {
	Status int
	// Message is GitLab's explanation, if it gave one.
	Message string
	// RetryAfter is how long GitLab asks to be left alone, or zero.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	status := strings.TrimSpace(fmt.Sprintf("%d %s", e.Status, http.StatusText(e.Status)))
	if detail := strings.TrimLeft(strings.TrimPrefix(e.Message, status), " -"); detail != "" {
		return fmt.Sprintf("GitLab answered %s: %s", status, detail)
	}
	return "GitLab answered " + status
}

// Is makes errors.Is(err, ErrForbidden) hold for a 403.
func (e *StatusError) Is(target error) bool {
	return target == ErrForbidden && e.Status == http.StatusForbidden
}

func (c *Client) unexpected(r call, got answer) error {
	// Scrubbed before it is cut, or a part of the token could stay.
	message := strings.Join(strings.Fields(r.scrub(explanation(got.body))), " ")
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	return &StatusError{Status: got.status, Message: message, RetryAfter: gitlabhttp.RetryAfter(got.header, c.clock.Now())}
}

// explanation reads GitLab's error body, whose message is a text or a list of faults by field. Any other
// body, such as a proxy's page, gives "".
func explanation(body []byte) string {
	var parsed struct {
		Message json.RawMessage `json:"message"`
		Error   string          `json:"error"`
	}
	if json.Unmarshal(body, &parsed) != nil {
		return ""
	}
	var text string
	if json.Unmarshal(parsed.Message, &text) == nil && text != "" {
		return text
	}
	var fields map[string][]string
	if json.Unmarshal(parsed.Message, &fields) != nil || len(fields) == 0 {
		return parsed.Error
	}
	var faults []string
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		faults = append(faults, field+" "+strings.Join(fields[field], ", "))
	}
	return strings.Join(faults, "; ")
}
