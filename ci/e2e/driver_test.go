package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

func TestTheShellIsFoundAnewForEachStage(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	// As in kaniko's image, /busybox outlives the rest.
	image := w.Image("kaniko", images.Spec{
		Programs: []tools.Program{tools.Bash}, Copy: map[string]string{"/busybox/sh": w.Program(tools.Busybox)}, WorkingDir: "/workspace",
	})
	w.Start(harness.Config{})
	const report = `echo "after: ${BASH:-sh}"`
	submit := func(image, script string) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{Image: image, Script: []string{script}, After: []string{report}})
	}
	// A static busybox can always start its own shell, so losing them all takes another image.
	debian := w.Image("debian", images.Spec{Packages: []string{"dash"}})
	for name, tc := range map[string]struct {
		job  *gitlab.Job
		says string
	}{
		"only busybox is left": {job: submit(image, "rm -rf /bin /usr /workspace"), says: "after: sh"},
		"a better shell appears": {
			job:  submit(image, "mkdir -p /usr/local/bin; cp /usr/bin/bash /usr/local/bin"),
			says: "after: /usr/local/bin/bash",
		},
		"no shell is left": {job: submit(debian, "rm /bin/bash /bin/dash"), says: "No shell is left to run this stage"},
	} {
		w.Run(name, func(t *testing.T) {
			w.Finish(tc.job, gitlab.Success)
			assert.Contains(t, tc.job.Log(), tc.says)
			assert.NotContains(t, tc.job.Log(), "getcwd")
		})
	}
}

func TestAnEntrypointMayOpenItsOwnShell(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	files := map[string]string{
		"/enter":       "#!/bin/bash\nexport READY=yes\nexec bash\n",
		"/swallow":     "#!/bin/bash\ntimeout 4 cat >/dev/null\nexec /enter\n",
		"/etc/profile": "export READY=yes\n",
	}
	var jobs []*gitlab.Job
	for _, entrypoint := range [][]string{{"/enter"}, {"/swallow"}, {"bash", "-l", "-c"}} {
		image := w.Image("shell", images.Spec{Programs: []tools.Program{tools.Bash}, Files: files, Entrypoint: entrypoint})
		jobs = append(jobs, w.Submit(gitlab.JobSpec{
			Image: image, Script: []string{"echo ready=$READY", "echo input=$(cat)"}, Vars: map[string]string{"FF_KUBERNETES_HONOR_ENTRYPOINT": "true"},
		}))
	}
	for _, job := range jobs {
		w.Finish(job, gitlab.Success)
		assert.Subset(t, job.Lines(), []string{"ready=yes", "input="})
	}
}

func TestACancelEndsAJobThatHasFrozenTheDriver(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	job := w.Submit(gitlab.JobSpec{Script: []string{"kill -STOP -1", "@on", "sleep 600"}, After: []string{"@after"}})
	w.Reach(job, "on")
	job.Cancel()

	w.Finish(job, gitlab.Canceled)
	assert.Empty(t, job.Reached("after"))
	w.AwaitNoLeftovers()
}

func TestAJobThatKillsEveryProcess(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	inScript := func(signal string) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{Script: []string{"kill -" + signal + " -1", "echo on"}, After: []string{"echo after"}})
	}
	terminates, kills := inScript("TERM"), inScript("KILL")
	inHook := w.Submit(gitlab.JobSpec{
		Script: []string{"true"}, Payload: gitlab.M{"hooks": []gitlab.M{{"name": "pre_get_sources_script", "script": []string{"kill -KILL -1"}}}},
	})

	w.Finish(terminates, gitlab.Success)
	assert.Subset(t, terminates.Lines(), []string{"on", "after"})
	for _, job := range []*gitlab.Job{kills, inHook} {
		assertFailed(t, w, job, "runner_system_failure", "The runner's own shells in this container were killed")
	}
}
