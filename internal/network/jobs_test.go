package network

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestUpdateJob(t *testing.T) {
	client, server := serve(t, canned{status: 200})
	for _, update := range []Update{{State: Running}, {Failed, spec.ScriptFailure, 42, "crc32:0000abcd", 9}} {
		_, err := client.UpdateJob(t.Context(), 812, jobToken, update)
		require.NoError(t, err)
	}
	calls := server.calls()
	assert.Equal(t, "PUT /api/v4/jobs/812", calls[0].line)
	assert.JSONEq(t, `{"token":"`+jobToken+`","state":"running"}`, calls[0].json(t))
	assert.JSONEq(t, `{"token":"`+jobToken+`","state":"failed","failure_reason":"script_failure","exit_code":42,
		"checksum":"crc32:0000abcd","output":{"checksum":"crc32:0000abcd","bytesize":9}}`, calls[1].json(t))
}

func TestPatchTrace(t *testing.T) {
	for name, tc := range map[string]struct {
		answer canned
		want   Reply
	}{
		"accepted": {
			canned{202, "", []string{"Job-Status", "canceling", "Range", "0-15", "X-GitLab-Trace-Update-Interval", "60", "RateLimit-ResetTime", "Mon, 02 Mar 2099 10:00:42 GMT"}},
			Reply{Status: 202, JobStatus: "canceling", Interval: time.Minute, TraceSize: 15},
		},
		"out of step":    {canned{416, "", []string{"Range", "0-0"}}, Reply{Status: 416}},
		"rate limited":   {canned{429, "", []string{"Retry-After", "9"}}, Reply{Status: 429, TraceSize: -1, RetryAfter: 9 * time.Second}},
		"broken headers": {canned{202, "", []string{"Range", "0--4", "X-GitLab-Trace-Update-Interval", "-1"}}, Reply{Status: 202, TraceSize: -1}},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := serve(t, tc.answer)
			got, err := client.PatchTrace(t.Context(), 812, jobToken, 10, []byte("hello"), true)
			require.NoError(t, err)
			assert.Equal(t, tc.want, got)
			require.Len(t, server.calls(), 1)
			call := server.calls()[0]
			assert.Equal(t,
				[]string{"PATCH /api/v4/jobs/812/trace?debug_trace=true", "10-14", jobToken, "hello"},
				[]string{call.line, call.header.Get("Content-Range"), call.header.Get("Job-Token"), call.body})
		})
	}
}

func TestAnEmptyPatchLearnsTheTraceSize(t *testing.T) {
	client, server := serve(t, canned{416, "", []string{"Range", "0-70"}})
	reply, err := client.PatchTrace(t.Context(), 812, jobToken, 0, nil, false)
	require.NoError(t, err)
	assert.EqualValues(t, 70, reply.TraceSize)
	assert.Equal(t, "0-0", server.calls()[0].header.Get("Content-Range"))
}

func TestFailJobAppendsToTheLog(t *testing.T) {
	client, server := serve(t, canned{status: 200}, canned{416, "", []string{"Range", "0-70"}}, canned{status: 202}, canned{status: 200})
	require.NoError(t, client.FailJob(t.Context(), 812, jobToken, "it broke"))
	calls := server.calls()
	require.Len(t, calls, 4)
	assert.Regexp(t, `^70-`, calls[2].header.Get("Content-Range"))
	assert.Contains(t, calls[2].body, "it broke")
	assert.JSONEq(t, `{"token":"`+jobToken+`","state":"failed","failure_reason":"runner_system_failure"}`, calls[3].json(t))
}

func TestJobIsLive(t *testing.T) {
	for name, tc := range map[string]struct {
		answer        canned
		live, unknown bool
	}{
		"running":              {answer: canned{status: 200, body: `{"id":1}`}, live: true},
		"over":                 {answer: canned{status: 401, body: `{"message":"401 Unauthorized"}`}},
		"behind a login proxy": {answer: canned{status: 401, body: "<html>"}, unknown: true},
		"forbidden":            {answer: canned{status: 403, body: `{"message":"403 Forbidden"}`}, unknown: true},
		"while GitLab is down": {answer: canned{status: 502}, unknown: true},
		"on a GitLab too old":  {answer: canned{status: 404}, unknown: true},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := serve(t, tc.answer)
			live, err := client.JobIsLive(t.Context(), jobToken)
			assert.Equal(t, []bool{tc.live, tc.unknown}, []bool{live, err != nil})
			assert.Equal(t, "GET /api/v4/job", server.calls()[0].line)
			assert.Equal(t, jobToken, server.calls()[0].header.Get("Job-Token"))
		})
	}
}
