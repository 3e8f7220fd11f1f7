package web

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func TestNext(t *testing.T) {
	now := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	status := func(code int, name, value string) error {
		header := http.Header{}
		header.Set(name, value)
		return &StatusError{Code: code, Header: header}
	}
	const never = -1
	tests := map[string]struct {
		patient bool
		attempt int
		err     error
		want    time.Duration
	}{
		"a broken connection":          {err: io.ErrUnexpectedEOF, want: time.Second},
		"a second retry":               {attempt: 1, err: &StatusError{Code: 500}, want: time.Second},
		"retries run out":              {attempt: 2, err: &StatusError{Code: 503}, want: never},
		"patience outlasts a restart":  {patient: true, attempt: 6, err: &StatusError{Code: 502}, want: time.Second},
		"patience ends":                {patient: true, attempt: 7, err: &StatusError{Code: 503}, want: never},
		"patience is not for a bug":    {patient: true, attempt: 2, err: &StatusError{Code: 500}, want: never},
		"a refusal":                    {err: &StatusError{Code: 403}, want: never},
		"a timeout":                    {err: &StatusError{Code: 408}, want: time.Second},
		"a full disk":                  {err: &fs.PathError{Op: "write", Err: errors.New("no space")}, want: never},
		"a final error":                {err: Final(io.EOF), want: never},
		"Retry-After":                  {err: status(429, "Retry-After", "30"), want: 30 * time.Second},
		"Retry-After has a ceiling":    {err: status(429, "Retry-After", "86400"), want: 5 * time.Minute},
		"RateLimit-ResetTime":          {err: status(429, "RateLimit-ResetTime", now.Add(9*time.Second).Format(http.TimeFormat)), want: 9 * time.Second},
		"a Retry-After that is broken": {err: status(429, "Retry-After", "-1"), want: time.Second},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			wait, again := Retry{Retries: 2, Patient: test.patient}.next(test.attempt, time.Second, test.err, now)
			if !again {
				wait = never
			}
			assert.Equal(t, test.want, wait)
		})
	}
}

func TestWaitsDoubleUpToAMinute(t *testing.T) {
	const jitter = 0.201
	waits := Retry{Wait: time.Second}.waits()
	for _, want := range []float64{1, 2, 4, 8, 16, 32, 60, 60} {
		assert.InEpsilon(t, want, waits.Next().Seconds(), jitter)
	}
}

var answers = map[string]struct{ body, want string }{
	"a message":         {body: `{"message": "403 Forbidden"}`, want: "403 Forbidden"},
	"messages by field": {body: `{"message": {"file": ["is invalid"]}}`, want: "map[file:[is invalid]]"},
	"an error":          {body: `{"error": "artifact_type is wrong"}`, want: "artifact_type is wrong"},
	"a page":            {body: `<html><body>Bad Gateway</body></html>`},
	"a store's error": {body: `<Error><Code>SignatureDoesNotMatch</Code><Message>Check
	 your key.</Message><SignatureProvided>abc</SignatureProvided></Error>`, want: "SignatureDoesNotMatch: Check your key."},
}

func TestErrorMessage(t *testing.T) {
	for name, tc := range answers {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, errorMessage([]byte(tc.body))) })
	}
}

func FuzzErrorMessage(f *testing.F) {
	for _, tc := range answers {
		f.Add([]byte(tc.body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		message := errorMessage(body)
		assert.LessOrEqual(t, len(message), maxErrorText)
		assert.True(t, utf8.ValidString(message))
		assert.NotContains(t, message, "\n")
	})
}

func TestPrintable(t *testing.T) {
	assert.Equal(t, "https://store.example/bucket/key", Printable("https://user:secret@store.example/bucket/key?sig=secret#secret"))
	assert.Equal(t, "an invalid URL", Printable("https://store.example/%zz?sig=secret"))
}
