package network

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const jobTokenHeader = "Job-Token"

// State is a job's state as a runner reports it.
type State string

// The states that GitLab accepts.
const (
	Running State = "running"
	Success State = "success"
	Failed  State = "failed"
)

// Update is a report on a job.
type Update struct {
	State         State
	FailureReason spec.FailureReason
	ExitCode      int
	// Checksum is "crc32:" and eight hex digits over the Size bytes of the trace. It may be empty.
	Checksum string
	Size     int64
}

// Reply is GitLab's answer to an update or to a piece of the trace.
type Reply struct {
	// Status is the HTTP status.
	Status int
	// JobStatus is the job's state in GitLab, such as "canceling", or empty.
	JobStatus string
	// Interval is how often GitLab wants the trace, or zero.
	Interval time.Duration
	// TraceSize is how many bytes of the trace GitLab has, or -1 if it did not say.
	TraceSize int64
	// RetryAfter is how long GitLab asks to be left alone, or zero.
	RetryAfter time.Duration
}

type updateBody struct {
	Info          *info              `json:"info"`
	Token         string             `json:"token"`
	State         State              `json:"state"`
	FailureReason spec.FailureReason `json:"failure_reason,omitempty"`
	ExitCode      int                `json:"exit_code,omitempty"`
	Checksum      string             `json:"checksum,omitempty"`
	Output        traceSummary       `json:"output,omitzero"`
}

type traceSummary struct {
	Checksum string `json:"checksum,omitempty"`
	Size     int64  `json:"bytesize,omitempty"`
}

// UpdateJob reports a job's state, in one attempt. Only a fault in transport is an error.
func (c *Client) UpdateJob(ctx context.Context, id int64, token string, u Update) (Reply, error) {
	return c.reply(c.once(ctx, c.updateCall(id, token, u)))
}

// PatchTrace sends the bytes of a job's trace that begin at offset, in one attempt. Only a fault in
// transport is an error. Empty data at offset 0 asks for the trace's size. With debug, GitLab hides
// the log from those who may not see variables.
func (c *Client) PatchTrace(ctx context.Context, id int64, token string, offset int64, data []byte, debug bool) (Reply, error) {
	return c.reply(c.once(ctx, traceCall(id, token, offset, data, debug)))
}

// FailJob ends a job that nothing else will report on as a system failure, with message as the last line of
// its log.
func (c *Client) FailJob(ctx context.Context, id int64, token, message string) error {
	line := []byte("\nERROR: Job failed (system failure): " + message + "\n")
	// GitLab may refuse a log and a result for a job that was never acknowledged. Whatever becomes of
	// these first calls, the result is still worth sending.
	_, _ = c.retrying(ctx, c.updateCall(id, token, Update{State: Running}))
	if reply, _ := c.reply(c.retrying(ctx, traceCall(id, token, 0, line, false))); reply.Status == http.StatusRequestedRangeNotSatisfiable {
		_, _ = c.retrying(ctx, traceCall(id, token, reply.TraceSize, line, false))
	}
	_, err := c.expect(ctx, c.updateCall(id, token, Update{State: Failed, FailureReason: spec.SystemFailure}), http.StatusOK)
	return err
}

// JobIsLive asks whether the job that owns a token still runs. It says no only when GitLab itself does.
func (c *Client) JobIsLive(ctx context.Context, jobToken string) (bool, error) {
	if jobToken == "" {
		return false, errors.New("the job's token is not known")
	}
	r := newCall("get_job", http.MethodGet, "job", jobTokenHeader, jobToken)
	got, err := c.once(ctx, r)
	switch {
	case err != nil:
		return false, err
	case got.status == http.StatusOK:
		return true, nil
	case got.status == http.StatusUnauthorized && explanation(got.body) != "":
		// A login proxy in front of GitLab answers 401 too, but not with GitLab's message.
		return false, nil
	}
	return false, c.unexpected(r, got)
}

func (c *Client) updateCall(id int64, token string, u Update) call {
	return newCall("update_job", http.MethodPut, fmt.Sprintf("jobs/%d", id), jobTokenHeader, token).withJSON(updateBody{
		Info:          &c.info,
		Token:         token,
		State:         u.State,
		FailureReason: u.FailureReason,
		ExitCode:      u.ExitCode,
		Checksum:      u.Checksum,
		Output:        traceSummary{Checksum: u.Checksum, Size: u.Size},
	})
}

func traceCall(id int64, token string, offset int64, data []byte, debug bool) call {
	r := newCall("patch_trace", http.MethodPatch, fmt.Sprintf("jobs/%d/trace?debug_trace=%t", id, debug), jobTokenHeader, token)
	r.body = data
	r.header.Set("Content-Type", "text/plain")
	r.header.Set("Content-Range", fmt.Sprintf("%d-%d", offset, offset+max(int64(len(data))-1, 0)))
	return r
}

func (c *Client) reply(got answer, err error) (Reply, error) {
	if err != nil {
		return Reply{TraceSize: -1}, err
	}
	reply := Reply{
		Status:    got.status,
		JobStatus: got.header.Get("Job-Status"),
		Interval:  gitlabhttp.Seconds(got.header.Get("X-Gitlab-Trace-Update-Interval")),
		TraceSize: traceSize(got.header.Get("Range")),
	}
	// GitLab also tells of its rate limit on answers that are within it.
	if transient(got.status) {
		reply.RetryAfter = gitlabhttp.RetryAfter(got.header, c.clock.Now())
	}
	return reply, nil
}

// traceSize reads "0-<size>", where the size is a count and not the last index.
func traceSize(text string) int64 {
	_, last, _ := strings.Cut(text, "-")
	size, err := strconv.ParseInt(last, 10, 64)
	if err != nil || size < 0 {
		return -1
	}
	return size
}
