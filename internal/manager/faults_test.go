package manager

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

func TestStatusOf(t *testing.T) {
	pool := func(r *common.RunnerConfig) {
		r.Kubernetes.Autoscaler = &common.KubernetesAutoscalerConfig{Policy: []common.AutoscalerPolicyConfig{{IdleCount: 2}}}
	}
	store := func(r *common.RunnerConfig) { r.Cache.Type = "s3" }
	ca := func(r *common.RunnerConfig) { r.TLSCAFile = "ca.crt" }
	elsewhere := func(r *common.RunnerConfig) { r.URL = "https://other.example.com" }
	edited := limit(5)

	for name, tc := range map[string]struct {
		fault      config.Severity
		last, want *common.RunnerConfig
		says       string
	}{
		"a new entry that is refused has no settings": {config.EntryRefused, nil, nil, "takes no jobs"},
		"a refused entry goes on as it was":           {config.EntryRefused, entry("a", pool), entry("a", pool), "keeps its last good settings"},
		"a new entry runs without its pool":           {config.PoolOff, nil, entry("a", edited), "pool of pause pods is off"},
		"a pool stays, and other edits count":         {config.PoolOff, entry("a", pool), entry("a", edited, pool), "keeps its last good settings"},
		"a pool that never was stays off":             {config.PoolOff, entry("a"), entry("a", edited), "pool of pause pods is off"},
		"a cache store does not stay":                 {config.CacheOff, entry("a", store), entry("a", edited), "cache store is off"},
		"a pool that was taken out goes":              {config.SettingIgnored, entry("a", pool), entry("a", edited), "setting is ignored"},
		"TLS files stay":                              {config.TLSFileIgnored, entry("a", ca), entry("a", edited, ca), "keeps its last good TLS files"},
		"another GitLab's TLS files go":               {config.TLSFileIgnored, entry("a", ca, elsewhere), entry("a", edited), "is not used"},
	} {
		t.Run(name, func(t *testing.T) {
			fault := config.Problem{Severity: tc.fault}
			status := statusOf(config.Checked{Runner: entry("a", edited), Faults: config.Faults{fault}}, tc.last)
			assert.Equal(t, tc.want, status.settings)
			assert.Contains(t, status.consequence(fault), tc.says)
		})
	}
}

func faultsSeries(name, part, value string) string {
	return `gitlab_runner_configuration_faults{part="` + part + `",runner="` + name + `",runner_name="` + name + `",system_id="s_0123456789ab"} ` + value + "\n"
}

func cannotConnect(r *common.RunnerConfig) { r.TLSCAFile = "junk" }

func TestARefusedEntryStopsNoOtherAndStartsOnceItIsFixed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.faults = map[string]config.Severity{"a": config.EntryRefused, "c": config.CacheOff}
		a, b, c := w.submit("a", 1), w.submit("b", 1), w.submit("c", 1)
		w.start(configOf(9, entry("a"), entry("b", cannotConnect), entry("c")))
		assert.Equal(t, []int{0, 0, 1}, []int{runningOf(a), runningOf(b), runningOf(c)})
		assert.Equal(t, 2, w.timesLogged("The entry is refused, and takes no jobs"))
		assert.Equal(t, 1, w.timesLogged("config.toml: line 7: key: is wrong. The cache store is off"))

		status, page := w.get("/health/ready")
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.Regexp(t, `^(runner "[ab]" \([ab]\) takes no jobs: its entry in the config is refused.*\n){2}$`, page)
		_, page = w.get("/metrics")
		for _, series := range []string{
			faultsSeries("a", "entry", "1"), faultsSeries("b", "entry", "1"), faultsSeries("c", "entry", "0"), faultsSeries("c", "cache", "1"),
			`gitlab_runner_ready{runner="a",runner_name="a",system_id="s_0123456789ab"} 0`,
		} {
			assert.Contains(t, page, series)
		}

		w.with(func() { delete(w.faults, "a") })
		w.rewrite(configOf(9, entry("a"), entry("c")))
		w.pass(moment)
		assert.Equal(t, 1, runningOf(a))
		status, _ = w.get("/health/ready")
		assert.Equal(t, http.StatusOK, status, "a cache that is off leaves a runner ready")
		_, page = w.get("/metrics")
		assert.Contains(t, page, faultsSeries("a", "entry", "0"))
		assert.NotContains(t, page, `runner_name="b"`)
	})
}

func TestAnEntryThatTurnsBadKeepsItsJobsItsPoolAndItsToken(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.submit("a", 3), w.submit("b", 2)
		w.start(configOf(9, entry("a", expiring, limit(1)), entry("b", limit(1)), entry("c")))

		w.with(func() { w.faults = map[string]config.Severity{"a": config.EntryRefused} })
		w.rewrite(configOf(9, entry("a", limit(3), func(r *common.RunnerConfig) { r.URL = "no address" }), entry("b", limit(2)), entry("c", cannotConnect)))
		w.pass(moment)
		assert.Equal(t, []int{1, 2}, []int{runningOf(a), runningOf(b)})
		assert.Equal(t, [][]string{{"open"}, {"open"}}, [][]string{w.site("a").events, w.site("c").events})
		assert.Equal(t, 2, w.timesLogged("the runner keeps its last good settings"))
		status, _ := w.get("/health/ready")
		assert.Equal(t, http.StatusOK, status)

		w.pass(3*time.Hour + time.Minute)
		assert.Equal(t, "glrt-a+", w.file.Runners[0].Token)
		assert.Equal(t, []string{"open", "reconfigure glrt-a+"}, w.site("a").events)
		a[0].finish(outcome{})
		w.pass(moment)
		assert.Equal(t, "running", a[1].state)
		_, page := w.get("/metrics")
		assert.Regexp(t, `configuration_faults\{part="entry",runner="ar",runner_name="a".*\} 1\n`, page)
	})
}

func TestAConfigWithEveryEntryRefusedChangesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.faults = map[string]config.Severity{"b": config.EntryRefused}
		require.EqualError(t, w.manager.apply(w.loaded(configOf(1, entry("b")))), "config.toml: line 7: key: is wrong")

		jobs := w.submit("a", 2)
		w.start(configOf(1, entry("a")))
		w.rewrite(configOf(2, entry("b")))
		w.pass(moment)
		assert.Equal(t, 1, runningOf(jobs))
		assert.Equal(t, []string{"open"}, w.site("a").events)
		assert.Equal(t, 1, w.timesLogged("keeping the last good one"))
	})
}

func TestARefusedEntryWithAMangledTokenCanBeScraped(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.faults = map[string]config.Severity{"b": config.EntryRefused}
		w.start(configOf(1, entry("a"), entry("b", func(r *common.RunnerConfig) { r.Token = "glrt-abcdefg“h”" })))
		status, page := w.get("/metrics")
		assert.Equal(t, http.StatusOK, status)
		assert.Regexp(t, `configuration_faults\{part="entry",.*runner_name="b".*\} 1\n`, page)
	})
}
