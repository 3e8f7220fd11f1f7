package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

func TestTheWebTerminalEntersAJobAndHoldsIt(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Grant(harness.StockRole)
	runner := w.NewRunner()
	runner.Configure(harness.Config{Top: fmt.Sprintf("[session_server]\nlisten_address = %q", strings.Replace(runner.Address, ":9252", ":8093", 1))})
	runner.Start()
	job, canceled := w.Submit(jobToDebug("exit 4")), w.Submit(jobToDebug())
	w.Reach(job, "middle")
	w.Reach(canceled, "middle")
	session := job.Status().Session

	wrong := session
	wrong.Authorization = canceled.Status().Session.Authorization
	_, status, _ := wrong.OpenTerminal()
	assert.Equal(t, http.StatusUnauthorized, status)

	terminal, _, err := session.OpenTerminal()
	require.NoError(t, err)
	require.NoError(t, terminal.Type(`test -t 0 && test "$PWD" = "$CI_PROJECT_DIR" && echo "$SECRET $(cat "$KEY")"`+"\r"))
	w.Until("the shell answers", func() bool { return strings.Contains(terminal.Screen(), "hush-hush-hush key-content") })
	other, _, err := canceled.Status().Session.OpenTerminal()
	require.NoError(t, err)

	job.Release("middle")
	canceled.Release("middle")
	w.AwaitLog(job, "A terminal is connected")
	w.AwaitLog(canceled, "A terminal is connected")
	w.Throughout(time.Second, "the job waits", func() bool { return allRun(job) })
	output, _ := runner.CLIWithInput(`cat "$KEY"`, "shell", idOf(job))
	assert.Equal(t, "key-content", output, "a shell that opens after the clean-up has the file variables too")
	terminal.Leave()
	assert.Equal(t, 4, w.Finish(job, gitlab.Failed).ExitCode)
	canceled.Cancel()
	w.Until("a cancel closes the terminal", func() bool { return strings.Contains(other.Screen(), "the job has ended") })
	w.AwaitNoLeftovers()

	_, status, _ = session.OpenTerminal()
	assert.Equal(t, http.StatusNotFound, status)
	assert.NotContains(t, runner.Log(), session.Authorization)
}

func TestOurChartOffersTheWebTerminal(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	render := func(values string) (string, error) {
		return helm(w, "template", releaseName, ourChart, "--set", "image=example.com/runner:1,gitlabUrl=https://gitlab.example.com,tokenSecret=token,"+values)
	}
	const on = "sessionServer.enabled=true,sessionServer.advertiseAddress=runner.example.com:8093"
	output, err := render(on)
	require.NoError(t, err, output)
	assert.Contains(t, output, "kind: Service\n")
	text, err := base64.StdEncoding.DecodeString(regexp.MustCompile(`config.toml: (\S+)`).FindStringSubmatch(output)[1])
	require.NoError(t, err)
	loaded, err := config.Parse("config.toml", text)
	require.NoError(t, err)
	assert.Equal(t, common.SessionServer{ListenAddress: ":8093", AdvertiseAddress: "runner.example.com:8093", SessionTimeout: 1800}, loaded.Config.SessionServer)

	for values, fault := range map[string]string{
		on + ",replicas=2":              "needs replicas: 1",
		on + ",config=[session_server]": "take [session_server] out of config",
		"sessionServer.enabled=true":    "set sessionServer.advertiseAddress",
	} {
		output, err := render(values)
		assert.Error(t, err)
		assert.Contains(t, output, fault)
	}
	output, err = render("sessionServer=null")
	require.NoError(t, err, output)
	assert.NotContains(t, output, "session")
}
