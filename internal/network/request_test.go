package network

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const jobHead = `{"id":812,"token":"` + jobToken + `"`

func TestRequestJobWithoutAJob(t *testing.T) {
	for name, tc := range map[string]struct {
		answer canned
		want   Offer
		err    error
	}{
		"empty queue":        {answer: canned{204, "", []string{"X-GitLab-Last-Update", "v2"}}, want: Offer{LastUpdate: "v2"}},
		"end of a long poll": {answer: canned{status: 204}},
		"lost race":          {answer: canned{status: 409}, want: Offer{Conflict: true}},
		"rate limit":         {answer: canned{429, "", []string{"Retry-After", "60"}}, err: &StatusError{Status: 429, RetryAfter: time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := serve(t, tc.answer)
			got, err := client.RequestJob(t.Context(), "v1")
			assert.Equal(t, tc.err, err)
			assert.Equal(t, tc.want, got)
			require.Len(t, server.calls(), 1)
			assert.JSONEq(t, `{"token":"`+runnerToken+`","system_id":"`+systemID+`","last_update":"v1"}`, server.calls()[0].json(t))
		})
	}
}

func TestRequestJob(t *testing.T) {
	client, _ := serve(t, canned{201, jobHead + `,"image":null,"unheard_of":[1]}`, []string{"X-Request-Id", "01ABC"}})
	offer, err := client.RequestJob(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, []any{int64(812), jobToken, "01ABC"}, []any{offer.Job.Payload.ID, offer.Job.Payload.Token, offer.Job.CorrelationID})
	assert.False(t, offer.Job.Received.IsZero())
	assert.Zero(t, offer.Job.TLS)
}

func TestUnusableJobs(t *testing.T) {
	for name, tc := range map[string]struct {
		body, cause string
		canFail     bool
	}{
		"too large":        {jobHead + `,"x":"` + strings.Repeat("a", MaxPayload) + `"}`, "limit of 16 MiB", true},
		"a wrong type":     {`{"steps":{"id":1},"token":"` + jobToken + `","id":812}`, "steps", true},
		"cut short":        {jobHead + `,"steps":[{`, "cannot be read", true},
		"cut in its token": {`{"id":812,"token":"glcbt`, "lost a job", false},
		"not JSON":         {"<html>", "lost a job", false},
		"null":             {"null", "without an ID", false},
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := serve(t, canned{status: 201, body: tc.body})
			_, err := client.RequestJob(t.Context(), "")
			require.ErrorContains(t, err, tc.cause)
			assert.NotContains(t, err.Error(), jobToken)
			unusable, ok := errors.AsType[*UnusableJobError](err)
			require.Equal(t, tc.canFail, ok)
			if ok {
				assert.Equal(t, []any{int64(812), jobToken}, []any{unusable.ID, unusable.Token})
			}
		})
	}
}

func TestCancelEndsALongPoll(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client := clientOf(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		cancel()
		<-r.Context().Done()
	}), Options{})
	_, err := client.RequestJob(ctx, "v1")
	assert.ErrorIs(t, err, context.Canceled)
}

// cancellingBody cancels the caller when the first byte of an answer is read.
type cancellingBody struct {
	io.ReadCloser
	next   http.RoundTripper
	cancel func()
}

func (b *cancellingBody) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(r)
	if err == nil {
		b.ReadCloser, response.Body = response.Body, b
	}
	return response, err
}

func (b *cancellingBody) Read(p []byte) (int, error) {
	b.cancel()
	return b.ReadCloser.Read(p)
}

func TestCancelDoesNotLoseAJobThatIsArriving(t *testing.T) {
	client, _ := serve(t, canned{status: 201, body: jobHead + strings.Repeat(" ", 8<<20) + "}"})
	ctx, cancel := context.WithCancel(t.Context())
	client.http.Transport = &cancellingBody{next: client.transport, cancel: cancel}
	offer, err := client.RequestJob(ctx, "")
	require.NoError(t, err)
	assert.EqualValues(t, 812, offer.Job.Payload.ID)
}

func FuzzDecodeJob(f *testing.F) {
	for _, seed := range []string{jobHead + "}", jobHead + `,"steps":3}`, `{"id":"x"`, `{"a":{"b":[`, "[]", ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		payload, err := decodeJob(body, nil)
		if unusable, ok := errors.AsType[*UnusableJobError](err); ok {
			assert.True(t, unusable.ID != 0 && unusable.Token != "")
		} else if err == nil {
			assert.True(t, payload.ID != 0 && payload.Token != "")
		}
	})
}

func TestAJobGetsTheSessionOfItsRequest(t *testing.T) {
	server, token := &gitlab{answers: []canned{{status: 204}, {status: 201, body: jobHead + "}"}}}, ""
	client := clientOf(t, server, Options{NewSession: func() *spec.Session {
		token += "x"
		return &spec.Session{URL: "https://runner.example.com/session/1", Certificate: "PEM", Authorization: token}
	}})
	_, err := client.RequestJob(t.Context(), "")
	require.NoError(t, err)
	offer, err := client.RequestJob(t.Context(), "")
	require.NoError(t, err)

	assert.Equal(t, "xx", offer.Job.Session.Authorization)
	for _, part := range []string{
		`"session":{"url":"https://runner.example.com/session/1","certificate":"PEM","authorization":"xx"}`,
		`"session":true`, `"terminal":true`, `"proxy":false`,
	} {
		assert.Contains(t, server.calls()[1].body, part)
	}
}
