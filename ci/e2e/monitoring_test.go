package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

const monitoringDir = "../../deploy/chart/monitoring"

type prometheusServer struct {
	t       *testing.T
	address string
}

func startPrometheus(t *testing.T, w *harness.World, target string) prometheusServer {
	t.Helper()
	rules, err := filepath.Abs(monitoringDir + "/alerts.yaml")
	require.NoError(t, err)
	config := w.WriteFile("prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: runner, static_configs: [{targets: [%q]}]}]`, rules, target))
	p := prometheusServer{t, w.FreeAddress()}
	w.Serve(exec.Command(w.Program(tools.Prometheus),
		"--config.file", config, "--web.listen-address", p.address, "--storage.tsdb.path", filepath.Join(w.Dir, "tsdb")), p.address)
	return p
}

// get leaves data as it is while the server is starting.
func (p prometheusServer) get(path string, data any) {
	p.t.Helper()
	response, err := http.Get("http://" + p.address + "/api/v1/" + path)
	require.NoError(p.t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusServiceUnavailable {
		answer := struct{ Data, Error any }{Data: data}
		require.NoError(p.t, json.NewDecoder(response.Body).Decode(&answer))
		require.Empty(p.t, answer.Error, path)
	}
}

// values returns those results of a query that are numbers.
func (p prometheusServer) values(query string) (values []string) {
	p.t.Helper()
	var data struct{ Result []struct{ Value [2]any } }
	p.get("query?query="+url.QueryEscape(query), &data)
	for _, sample := range data.Result {
		if value := fmt.Sprint(sample.Value[1]); value != "NaN" {
			values = append(values, value)
		}
	}
	return values
}

// dashboardQueries returns each panel's queries, with Grafana's variables filled in.
func dashboardQueries(t *testing.T) map[string][]string {
	t.Helper()
	text, err := os.ReadFile(monitoringDir + "/dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	variables := strings.NewReplacer("$runner", "e2e", "$__rate_interval", "10m", "$__range", "10m")
	queries := map[string][]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries[panel.Title] = append(queries[panel.Title], variables.Replace(target.Expr))
		}
	}
	return queries
}

func TestPrometheusAnswersEveryPanelAndRule(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	for _, args := range [][]string{{"check", "rules", monitoringDir + "/alerts.yaml"}, {"test", "rules", monitoringDir + "/alerts_test.yaml"}} {
		_, err := host.Output(exec.Command(w.Program(tools.Promtool), args...))
		assert.NoError(t, err)
	}
	runner := w.Start(harness.Config{Kubernetes: fmt.Sprintf(`
cpu_request = "50m"
memory_request = "100Mi"
helper_cpu_request = "10m"
helper_memory_request = "28Mi"
autoscaler = {prepull_images = [%q], policy = [{idle_count = 2}]}
reaper = {}`, harness.BusyboxImage)})
	prometheus := startPrometheus(t, w, runner.Address)
	await := func(query string) {
		w.Until("Prometheus answers "+query, func() bool { return len(prometheus.values(query)) > 0 })
	}

	await("gitlab_runner_kubernetes_autoscaler_idle_cpu_cores == 0.12")
	await("gitlab_runner_kubernetes_autoscaler_idle_memory_bytes == 256 * 2^20")
	await("gitlab_runner_kubernetes_autoscaler_prepull_nodes")
	// A histogram has no rate until a scrape has seen it before a second job.
	for round := 1; round <= 2; round++ {
		w.Finish(w.Submit(gitlab.JobSpec{Script: []string{"exit 1"}, Vars: map[string]string{"GIT_STRATEGY": "none"}}), gitlab.Failed)
		await(fmt.Sprint("sum(gitlab_runner_failed_jobs_total) == ", round))
	}
	panels := dashboardQueries(t)
	require.NotEmpty(t, panels)
	for title, queries := range panels {
		for _, query := range queries {
			assert.NotEmpty(t, prometheus.values(query), "panel %q: %s", title, query)
		}
	}
	assert.Equal(t, []string{"0"}, prometheus.values(panels["Runners not ready"][0]))
	assert.Len(t, prometheus.values(panels["Failures by cause per hour"][0]+" > 0"), 1)
	for _, title := range []string{"Memory requested and used", "CPU cores requested and used"} {
		assert.NotEmpty(t, prometheus.values(panels[title][0]+" > 0 and "+panels[title][1]+" > 0"), title)
	}

	var loaded struct {
		Groups []struct {
			Rules []struct{ Name, Query, Health string }
		}
	}
	prometheus.get("rules", &loaded)
	require.NotEmpty(t, loaded.Groups)
	for _, rule := range loaded.Groups[0].Rules {
		assert.Equal(t, "ok", rule.Health, rule.Name)
		// A rule on a misspelt name or label would be silent for ever.
		for _, selector := range regexp.MustCompile(`gitlab_runner_\w+(\{.*?\})?`).FindAllString(rule.Query, -1) {
			assert.NotEmpty(t, prometheus.values(selector), "rule %s: %s", rule.Name, selector)
		}
	}
	assert.Empty(t, prometheus.values(`ALERTS{alertstate="firing"}`))

	w.Grant(harness.FullRole.Without("pods", "create"))
	w.Script("true")
	await(`ALERTS{alertname="GitLabRunnerNotReady", runner_name="e2e"}`)
	assert.Equal(t, []string{"1"}, prometheus.values(panels["Runners not ready"][0]))
}
