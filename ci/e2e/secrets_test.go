package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const maskedValue = "left0half1right2half"

var maskedVariable = []gitlab.Variable{{Key: "SECRET", Value: maskedValue, Masked: true}}

// unpacked returns data, followed by the content of each gzip stream that starts anywhere in it.
func unpacked(data []byte) string {
	text := bytes.NewBuffer(bytes.Clone(data))
	for i := range data {
		if stream, err := gzip.NewReader(bytes.NewReader(data[i:])); err == nil {
			_, _ = io.Copy(text, stream) // What comes before an error counts too.
		}
	}
	return text.String()
}

func TestUnpackedSeesThroughGzip(t *testing.T) {
	packed := bytes.NewBufferString("a header")
	stream := gzip.NewWriter(packed)
	_, err := io.WriteString(stream, strings.Repeat(maskedValue, 100))
	require.NoError(t, err)
	require.NoError(t, stream.Close())
	assert.Contains(t, unpacked(append(packed.Bytes(), "a trailer"...)), strings.Repeat(maskedValue, 100))
}

func TestSecretsStayOutOfSight(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	job := w.Submit(gitlab.JobSpec{
		Script: []string{"echo $SECRET", "echo in-a-file >.note", "@on"}, Hold: []string{"on"},
		Vars: map[string]string{"PUBLIC": "in-the-environment"}, Variables: maskedVariable,
		Services: []gitlab.M{{"name": harness.BusyboxImage, "alias": "side", "entrypoint": []string{"sleep", "inf"}}},
	})
	pod := w.Reach(job, "on")
	search := func(container string) string {
		// As upstream, the runner leaves the job's token in Git's config, unless FF_GIT_URLS_WITHOUT_TOKENS is on.
		const script = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /scripts-*/*.sh /logs-*/*.sh /logs-*/log " +
			"$(find /builds -type f ! -path '*/objects/*' ! -name .gitlab-runner.ext.conf) 2>/dev/null; true"
		return w.Kubectl("exec", pod.Name, "-c", container, "--", "sh", "-c", script)
	}
	record, err := w.Core.Secrets(w.Namespace).Get(w.Ctx, pod.Name+"-state", metav1.GetOptions{})
	require.NoError(t, err)
	require.NotEmpty(t, record.Data["job"])
	places := map[string]string{
		"the pod": pod.String(), "its logs": w.Kubectl("logs", pod.Name, "--all-containers"), "a service": search("side"),
		"the record's metadata": record.ObjectMeta.String(),
	}
	for key, data := range record.Data {
		places["the record's key "+key] = unpacked(data)
	}
	for place, text := range places {
		for _, secret := range []string{maskedValue, job.Token, gitlab.RunnerToken} {
			assert.False(t, strings.Contains(text, secret), "%s shows %s", place, secret)
		}
	}
	for _, control := range []string{"in-a-file", "in-the-environment"} {
		assert.True(t, strings.Contains(places["a service"], control), "the search of the service misses %s", control)
	}
	for _, container := range []string{"build", "helper"} {
		found := search(container)
		assert.True(t, strings.Contains(found, maskedValue), "the search of %s misses the job's own secret", container)
		assert.False(t, strings.Contains(found, gitlab.RunnerToken), "%s shows the runner's token", container)
	}
	job.Release("on")
	w.Finish(job, gitlab.Success)
	w.AwaitNoLeftovers()
}

func TestADyingServiceLeavesNoSecretInThePodsStatus(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"in its output":              "env | grep ^PASSWORD=; exit 3",
		"in its termination message": "env | grep ^PASSWORD= | tee /dev/termination-log; exit 3",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			w.Start(harness.Config{})
			job := w.Submit(gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}, Variables: maskedVariable, Services: []gitlab.M{{
				"name": harness.BusyboxImage, "alias": "db", "entrypoint": []string{"sh", "-c", script},
				"variables": []gitlab.M{{"key": "PASSWORD", "value": "$SECRET"}},
			}}})
			w.AwaitLog(job, "PASSWORD=[MASKED]")
			pod := w.Reach(job, "on")
			assert.Contains(t, pod.Status.String(), "ExitCode:3")
			assert.False(t, strings.Contains(pod.String(), maskedValue), "the pod shows the secret: %v", pod.Status.ContainerStatuses)
			job.Release("on")
			w.Finish(job, gitlab.Success)
			assert.NotContains(t, job.Log(), maskedValue)
		})
	}
}

// The manager is frozen while the script ends, so that no later stage prints between the two halves.
func TestASecretThatSpansTheEndOfAStageIsMasked(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{})
	background := w.GitLab.Unqueued(gitlab.JobSpec{Hold: []string{"rest"}})
	job := w.Submit(gitlab.JobSpec{
		Script: []string{"@on", "(" + background.GateCommand("rest") + `; echo "${SECRET:10}") & printf %s "s=${SECRET:0:10}"`},
		After:  []string{"echo after"}, Hold: []string{"on"}, Variables: maskedVariable,
	})
	pod := w.Reach(job, "on")
	awaitInPod := func(text string) {
		w.Until("the pod's log has "+text, func() bool {
			return strings.Contains(w.Kubectl("exec", pod.Name, "-c", "helper", "--", "sh", "-c", "cat /logs-*/log"), text)
		})
	}

	runner.Signal(syscall.SIGSTOP)
	job.Release("on")
	const endOfStage = "\x1e"
	awaitInPod(maskedValue[:10] + endOfStage)
	background.Release("rest")
	awaitInPod(maskedValue[10:])
	runner.Signal(syscall.SIGCONT)

	w.Finish(job, gitlab.Success)
	assert.Contains(t, job.Log(), "[MASKED]")
	assert.NotContains(t, job.Log(), maskedValue[:10])
	assert.NotContains(t, job.Log(), maskedValue[10:])
}
