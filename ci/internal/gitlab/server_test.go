package gitlab

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func start(t *testing.T) *Server {
	s, err := Start(Options{LongPoll: time.Minute})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// send takes text or an object as the body, and headers as names and values in turn.
func send(t *testing.T, s *Server, method, path string, body any, headers ...string) *http.Response {
	text, isText := body.(string)
	if !isText {
		encoded, _ := json.Marshal(body)
		text = string(encoded)
	}
	request, err := http.NewRequest(method, s.URL+"/api/v4/"+path, strings.NewReader(text))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	_, _ = io.Copy(io.Discard, response.Body)
	response.Body.Close()
	return response
}

func poll(t *testing.T, s *Server, version string, features M) *http.Response {
	return send(t, s, "POST", "jobs/request", M{"token": RunnerToken, "last_update": version, "info": M{"features": features}})
}

func running(t *testing.T, s *Server, features M) (job *Job, path string) {
	job = s.Submit(JobSpec{})
	require.Equal(t, http.StatusCreated, poll(t, s, "", features).StatusCode)
	return job, fmt.Sprint("jobs/", job.ID)
}

func TestANewJobEndsALongPollAndComesWithTheNextRequest(t *testing.T) {
	s := start(t)
	s.Project(DefaultProject)
	version := poll(t, s, "", nil).Header.Get("X-GitLab-Last-Update")
	time.AfterFunc(500*time.Millisecond, func() { s.Submit(JobSpec{}) })

	response := poll(t, s, version, nil)
	if response.StatusCode == http.StatusNoContent { // else the job was there before the request
		assert.Empty(t, response.Header.Get("X-GitLab-Last-Update"))
		response = poll(t, s, version, nil)
	}
	assert.Equal(t, http.StatusCreated, response.StatusCode)
}

func TestAJobFailsOnARunnerThatLacksItsFeature(t *testing.T) {
	s := start(t)
	for feature, spec := range map[string]JobSpec{
		"fallback_cache_keys": {Cache: []M{{"fallback_keys": []string{"main"}}}},
		"job_inputs":          {Inputs: M{"target": "staging"}},
		"vault_secrets":       {Payload: M{"secrets": M{"DB": M{"vault": M{}}}}},
	} {
		t.Run(feature, func(t *testing.T) {
			job := s.Submit(spec)
			assert.Equal(t, http.StatusNoContent, poll(t, s, "", M{feature: false}).StatusCode)
			assert.Equal(t, "runner_unsupported", job.Status().FailureReason)
			s.Submit(spec)
			assert.Equal(t, http.StatusCreated, poll(t, s, "", M{feature: true}).StatusCode)
		})
	}
}

func TestAPayloadHasWhatGitLabAlwaysSends(t *testing.T) {
	s := start(t)
	job := s.Submit(JobSpec{})
	for _, key := range []string{"inputs", "hooks", "services", "cache", "dependencies"} {
		assert.Equal(t, []M{}, job.payload[key], key)
	}
	assert.Equal(t, []M{
		{"type": "registry", "url": Registry, "username": "gitlab-ci-token", "password": job.Token},
		{"type": "registry", "url": strings.TrimPrefix(s.URL, "http://"), "username": "gitlab-ci-token", "password": job.Token},
	}, job.payload["credentials"])
}

func TestASecretHasItsTokenBesideItsProvider(t *testing.T) {
	vault := M{"server": M{"auth": M{"data": M{"jwt": "$FIRST"}}}}
	azure := M{"server": M{"jwt": "$SECOND"}}
	job := start(t).Submit(JobSpec{Payload: M{"secrets": M{
		"A": M{"vault": vault, "file": false}, "B": M{"azure_key_vault": azure}, "C": M{"gitlab_secrets_manager": M{}},
	}}})
	assert.Equal(t, M{
		"A": M{"vault": vault, "file": false, "token": "$FIRST"}, "B": M{"azure_key_vault": azure, "token": "$SECOND"},
		"C": M{"gitlab_secrets_manager": M{}},
	}, job.payload["secrets"])
}

func TestTracePatches(t *testing.T) {
	s := start(t)
	job, path := running(t, s, nil)
	for _, step := range []struct {
		span, chunk string
		status      int
		stored      string
	}{
		{"0-2", "abc", 202, "0-3"},
		{"0-2", "abc", 202, "0-3"},
		{"0-0", "", 416, "0-3"},
		{"5-5", "f", 416, "0-3"},
		{"3-3", "d", 202, "0-4"},
		{"", "e", 400, ""},
	} {
		response := send(t, s, "PATCH", path+"/trace", step.chunk, "Job-Token", job.Token, "Content-Range", step.span)
		assert.Equal(t, step.status, response.StatusCode, step)
		assert.Equal(t, step.stored, response.Header.Get("Range"), step)
	}
	assert.Equal(t, "abcd", job.Log())
}

func TestFinalUpdate(t *testing.T) {
	for name, tc := range map[string]struct {
		checksum string
		fits     bool
	}{
		"the log's checksum": {checksum: "crc32:00000000", fits: true},
		"another checksum":   {checksum: "crc32:00000001", fits: false},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			job, path := running(t, s, nil)
			job.DeferResult(1)
			for _, want := range []int{202, 200, 403} {
				final := M{"token": job.Token, "state": "failed", "output": M{"checksum": tc.checksum}}
				assert.Equal(t, want, send(t, s, "PUT", path, final).StatusCode)
			}
			status := job.Status()
			assert.Equal(t, []any{Failed, "unknown_failure", tc.fits, 1}, []any{status.State, status.FailureReason, status.ChecksumOK, status.LateResults})
			assert.Equal(t, http.StatusUnauthorized, send(t, s, "GET", "job", "", "Job-Token", job.Token).StatusCode)
		})
	}
}

func TestCancelFollowsTheManagersFeature(t *testing.T) {
	for name, tc := range map[string]struct {
		graceful bool
		want     State
	}{
		"with the feature": {graceful: true, want: Canceling},
		"without it":       {graceful: false, want: Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			job, path := running(t, s, M{"cancel_gracefully": tc.graceful})
			job.Cancel()
			assert.EqualValues(t, tc.want, send(t, s, "PUT", path, M{"token": job.Token, "state": "running"}).Header.Get("Job-Status"))
		})
	}
}

func TestAFaultEndsAfterItsTimes(t *testing.T) {
	s := start(t)
	s.Inject(Fault{Route: RequestJob, Times: 1, Status: http.StatusTooManyRequests, RetryAfter: 2 * time.Second})
	assert.Equal(t, "2", poll(t, s, "", nil).Header.Get("Retry-After"))
	assert.Equal(t, http.StatusNoContent, poll(t, s, "", nil).StatusCode)
}

func TestGitNeedsTheTokenOfARunningJob(t *testing.T) {
	s := start(t)
	job, _ := running(t, s, nil)
	list := func() (string, error) {
		cmd := exec.Command(s.git, "ls-remote", job.payload["git_info"].(M)["repo_url"].(string))
		cmd.Env = append(s.gitEnvironment(), "GIT_TERMINAL_PROMPT=0")
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, err := list()
	require.NoError(t, err, output)
	assert.Contains(t, output, s.Project(DefaultProject).Head())

	job.Abort()
	output, err = list()
	require.Error(t, err)
	assert.Contains(t, output, "Authentication failed")
}

func TestLogJoinsContinuedLinesAndDropsDecoration(t *testing.T) {
	const stamp = "2026-01-02T03:04:05.000006Z 01O"
	job := &Job{server: &Server{}, trace: []byte(stamp + " section_start:1:x\r\x1b[0Kone\n" + stamp + "+ more\n" + stamp + " \x1b[32;1mtwo\n")}
	assert.Equal(t, "one more\ntwo\n", job.Log())
}
