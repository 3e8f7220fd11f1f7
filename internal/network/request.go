package network

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// MaxPayload is the size in bytes of the largest job that the runner takes.
	MaxPayload = 16 << 20
	// pollTimeout is far above the 50 s for which GitLab holds a request by default.
	pollTimeout = 10 * time.Minute
)

// Offer is GitLab's answer to a request for a job.
type Offer struct {
	// Job is nil when there is none. Its concurrency IDs are the caller's to fill.
	Job *spec.Assignment
	// LastUpdate is the version of the queue. It is empty when GitLab gave none, as at the end of a long poll.
	LastUpdate string
	// Conflict says that another runner won the job, and that more may be waiting.
	Conflict bool
}

// UnusableJobError is a job that GitLab assigned to this runner, and that cannot be read. The caller should
// pass it to FailJob, or it stays running until GitLab gives up on it.
type UnusableJobError struct {
	ID    int64
	Token string
	Cause error
}

func (e *UnusableJobError) Error() string { return fmt.Sprintf("job %d: %v", e.ID, e.Cause) }

// RequestJob asks for a job, once. GitLab may hold a request that has a lastUpdate until its queue changes.
// Cancelling ctx ends the wait, but not the reading of an answer that has begun: that job is already ours.
func (c *Client) RequestJob(ctx context.Context, lastUpdate string) (Offer, error) {
	var session *spec.Session
	if c.newSession != nil {
		session = c.newSession()
	}
	r := runnerCall("request_job", http.MethodPost, "jobs/request",
		runnerBody{Token: c.runner.Token, SystemID: c.systemID, LastUpdate: lastUpdate, Info: &c.info, Session: session})

	callCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pollTimeout)
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	response, err := c.open(callCtx, r)
	detach()
	if err != nil {
		return Offer{}, err
	}
	defer response.Body.Close()

	if response.StatusCode == http.StatusCreated {
		offer, err := c.readJob(response)
		if offer.Job != nil {
			offer.Job.Session = session
		}
		return offer, err
	}
	got, err := readAnswer(response, maxAnswer)
	switch {
	case err != nil:
		return Offer{}, err
	case got.status == http.StatusNoContent:
		return Offer{LastUpdate: got.header.Get("X-Gitlab-Last-Update")}, nil
	case got.status == http.StatusConflict:
		return Offer{Conflict: true}, nil
	}
	return Offer{}, c.unexpected(r, got)
}

func (c *Client) readJob(response *http.Response) (Offer, error) {
	received := c.clock.Now()
	got, err := readAnswer(response, MaxPayload+1)
	payload, err := decodeJob(got.body, err)
	if err != nil {
		return Offer{}, err
	}
	_, material := c.transport.current()
	return Offer{Job: &spec.Assignment{
		Payload:       payload,
		Received:      received,
		CorrelationID: cmp.Or(got.header.Get("X-Request-Id"), response.Request.Header.Get("X-Request-Id")),
		TLS:           material.forJob(response.TLS),
	}}, nil
}

// decodeJob reads a payload, of which readErr may have left only the beginning.
func decodeJob(body []byte, readErr error) (*spec.Payload, error) {
	var payload spec.Payload
	cause := readErr
	if len(body) > MaxPayload {
		cause = fmt.Errorf("the job's payload is larger than the runner's limit of %d MiB; look for large variables or scripts", MaxPayload>>20)
	}
	if cause == nil {
		switch err := json.Unmarshal(body, &payload); {
		case err != nil:
			cause = fmt.Errorf("the job's payload cannot be read: %w", err)
		case payload.ID == 0 || payload.Token == "":
			return nil, fmt.Errorf("GitLab sent job %d without an ID or a token", payload.ID)
		default:
			return &payload, nil
		}
	}
	if id, token := credentials(body); id != 0 && token != "" {
		return nil, &UnusableJobError{ID: id, Token: token, Cause: cause}
	}
	return nil, fmt.Errorf("lost a job that GitLab may have assigned: %w", cause)
}

// credentials finds a job's ID and token in as much of its payload as is well formed.
func credentials(body []byte) (id int64, token string) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return 0, ""
	}
	for id == 0 || token == "" {
		key, err := decoder.Token()
		var into any = new(json.RawMessage)
		switch key {
		case "id":
			into = &id
		case "token":
			into = &token
		}
		if err != nil || decoder.Decode(into) != nil {
			break
		}
	}
	return id, token
}
