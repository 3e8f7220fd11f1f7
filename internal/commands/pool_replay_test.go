package commands

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const replayedRunner = "[[runners]]\nurl = 'https://gitlab.invalid'\ntoken = 'glrt-abcdefghij'\nexecutor = 'kubernetes'\n" +
	"[runners.kubernetes]\ncpu_request = '2'\nmemory_request = '4Gi'\n"

// dailyPipelines returns a CSV file in which a pipeline of four jobs starts in each of so many hours a day.
func dailyPipelines(days, firstHour, hours int) string {
	text := "start,duration_s\n"
	for day := range days {
		for hour := range hours {
			start := time.Date(2026, time.January, 5+day, firstHour+hour, 10, 0, 0, time.UTC)
			text += strings.Repeat(start.Format(time.RFC3339)+",600\n", 4)
		}
	}
	return text
}

type replayedScore struct {
	Name, TOML string
	Jobs       int
	Warm       float64 `json:"warm_percent"`
	Idle       float64 `json:"idle_pod_hours"`
	CPU        float64 `json:"idle_cpu_hours"`
	Memory     float64 `json:"idle_memory_gib_hours"`
}

func (c *cli) replay(args ...string) []replayedScore {
	c.t.Helper()
	var report struct{ Policies []replayedScore }
	output := c.run(0, append([]string{"pool", "--json", "--replay"}, args...)...)
	require.NoError(c.t, json.Unmarshal([]byte(output), &report), output)
	return report.Policies
}

func TestReplayedPoliciesLoadAndScoreTheSame(t *testing.T) {
	c := newCLI(t)
	c.stdin = dailyPipelines(21, 20, 8)
	c.configure(replayedRunner)
	pools := c.replay("-", "--timezone", "Europe/Berlin")[1:] // The first is "no pool".
	require.NotEmpty(t, pools)
	for _, policy := range pools {
		c.configure(replayedRunner + policy.TOML)
		present := c.replay("-")[0]
		assert.Equal(t, "present policy", present.Name)
		present.Name = policy.Name
		assert.Equal(t, policy, present)
		assert.InDelta(t, 2*present.Idle, present.CPU, 0.01)
		assert.InDelta(t, 4*present.Idle, present.Memory, 0.01)
	}
}

func TestTheRecommendationCanBePasted(t *testing.T) {
	c := newCLI(t)
	c.stdin = dailyPipelines(28, 20, 8)
	c.configure(replayedRunner)
	output := c.run(0, "pool", "--replay", "-", "--warm", "90")
	assert.Regexp(t, `(?m)^a  no pool +0\.0% +90s +90s`, output)
	assert.Regexp(t, `(?m)^  0% \| +a `, output)
	assert.Contains(t, output, "It reaches 90% on the later jobs too.")
	assert.NotContains(t, output, "too little history")

	c.configure(replayedRunner + output[strings.Index(output, "[[runners."):])
	assert.Contains(t, c.run(0, "lint"), "0 errors, 0 warnings")
	assert.Equal(t, []string{"* 20-3 * * *"}, c.runners()[0].Kubernetes.Autoscaler.Policy[0].Periods)
	assert.GreaterOrEqual(t, c.replay("-")[0].Warm, 90.0)
}

// recommendation returns the end of the text that --warm prints, and checks that --json has the same message.
func (c *cli) recommendation(percent string) string {
	c.t.Helper()
	args := []string{"pool", "--replay", "-", "--warm", percent}
	var report struct{ Recommendation struct{ Message string } }
	require.NoError(c.t, json.Unmarshal([]byte(c.run(0, append(args, "--json")...)), &report))
	_, advice, found := strings.Cut(c.run(0, args...), "The cheapest policy")
	require.True(c.t, found)
	message, _, _ := strings.Cut("The cheapest policy"+advice, "Use this")
	assert.Equal(c.t, message, report.Recommendation.Message+"\n")
	return advice
}

func TestARecommendationOnLittleHistoryRepeatsTheCaveat(t *testing.T) {
	const caveat = "that takes 200 jobs and 14 days. Treat the result as a first guess.\n"
	for name, tc := range map[string]struct{ csv, want string }{
		"few jobs":       {dailyPipelines(28, 8, 1), caveat},
		"few days":       {dailyPipelines(7, 8, 8), caveat},
		"enough of both": {dailyPipelines(25, 8, 2), "on the later jobs too.\n"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			c.stdin = tc.csv
			c.configure(replayedRunner)
			assert.Contains(t, c.recommendation("90"), tc.want+"Use this in place of the runner's policies")
		})
	}
}

func TestRecommendingNoPoolSaysToRemoveThePolicies(t *testing.T) {
	const policy = "[[runners.kubernetes.autoscaler.policy]]\nidle_count = 20\n"
	// Each pipeline is followed by another that finds its nodes still there, so half of the jobs are warm with no pool.
	pipelines := dailyPipelines(21, 8, 4)
	pipelines += strings.ReplaceAll(pipelines, ":10:00Z", ":23:00Z")
	for name, tc := range map[string]struct {
		policy, percent string
		noPool, remove  bool
	}{
		"no pool in place of a policy":  {policy: policy, percent: "40", noPool: true, remove: true},
		"no pool, as it is now":         {percent: "40", noPool: true},
		"a policy in place of a policy": {policy: policy, percent: "90"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			c.stdin = pipelines
			c.configure(replayedRunner + tc.policy)
			advice := c.recommendation(tc.percent)
			assert.Equal(t, tc.noPool, strings.Contains(advice, "warm: no pool\n"), advice)
			assert.Equal(t, tc.remove, strings.Contains(advice, "remove the runner's policies"), advice)
		})
	}
}

func TestReplaySaysWhatIsWrong(t *testing.T) {
	for name, tc := range map[string]struct {
		args   string
		status int
		want   string
	}{
		"little history":            {"--replay -", 0, "This is too little history to size a pool by"},
		"too little to choose from": {"--replay - --warm 90", 1, "There is too little history to choose a policy"},
		"a share as a fraction":     {"--replay - --warm 0.9", 1, "--warm must be a percentage"},
		"a share that is no number": {"--replay - --warm NaN", 1, "--warm must be a percentage"},
		"no boot time":              {"--replay - --node-boot 0s", 1, "--node-boot must be from"},
		"an unknown zone":           {"--replay - --timezone Mars", 1, `"Mars" is not a time zone`},
		"this machine's zone":       {"--replay - --timezone Local", 1, `"Local" is not a time zone`},
		"a flag for a file":         {"--replay http://127.0.0.1:1 --csv-dates dmy", 1, "--csv-dates applies only"},
		"a size in words":           {"--replay - --job-cpu two", 1, `--job-cpu: "two"`},
		"a flag without a replay":   {"--warm 90", 1, "--warm needs --replay"},
		"a flag for another source": {"--replay - --days 7", 1, "--days applies only"},
		"a missing file":            {"--replay missing.csv", 1, "missing.csv: no such file"},
		"no token":                  {"--replay http://127.0.0.1:1 --runner-id 1", 1, "set GITLAB_TOKEN"},
		"a login in the address":    {"--replay http://me:secret@127.0.0.1:1", 1, "with no login in it"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCLI(t)
			t.Setenv("GITLAB_TOKEN", "")
			c.stdin = dailyPipelines(2, 8, 8)
			c.configure(replayedRunner)
			output := c.run(tc.status, append([]string{"pool"}, strings.Fields(tc.args)...)...)
			assert.Contains(t, output, tc.want)
			assert.NotContains(t, output, "secret")
		})
	}
}

func TestReplayFromGitLabBeforeTheSwitch(t *testing.T) {
	var strayed atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Store(true) }))
	defer elsewhere.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/gitlab/api/v4/runners/42/jobs" {
			http.Redirect(w, r, elsewhere.URL, http.StatusFound)
			return
		}
		assert.Equal(t, "glpat-secret", r.Header.Get("Private-Token"))
		id := 1
		if r.URL.Query().Get("page") == "" {
			id = 2
			w.Header().Set("X-Next-Page", "2")
		}
		end := time.Now().Add(time.Duration(id-3) * time.Hour)
		fmt.Fprintf(w, `[{"id":%d,"started_at":%q,"finished_at":%q}]`, id, end.Add(-time.Minute).Format(time.RFC3339), end.Format(time.RFC3339))
	}))
	defer server.Close()

	c := newCLI(t)
	t.Setenv("GITLAB_TOKEN", "glpat-secret")
	c.configure("")
	policies := c.replay(server.URL+"/gitlab/", "--runner-id", "42")
	assert.Equal(t, "no pool", policies[0].Name)
	assert.Equal(t, 2, policies[0].Jobs)

	assert.Contains(t, c.run(1, "pool", "--replay", server.URL), "give --runner-id")
	output := c.run(1, "pool", "--replay", server.URL, "--runner-id", "7")
	assert.Contains(t, output, "not following a redirect")
	assert.NotContains(t, output, "glpat-secret")
	assert.False(t, strayed.Load())
}
