package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestJobInputsAreFilledInOnceAcrossATakeover(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	runner := w.Start(harness.Config{Kubernetes: `allowed_images = ["` + harness.BusyboxImage + `"]`})
	job := w.Submit(gitlab.JobSpec{
		Inputs: gitlab.M{
			"image": harness.BusyboxImage, "uid": 1234, "replicas": 3, "dry": false, "tags": []string{"a", "b"}, "text": "${{ 1 + 1 }}",
		},
		Image:   "${{ job.inputs.image }}",
		Payload: gitlab.M{"image": gitlab.M{"executor_opts": gitlab.M{"kubernetes": gitlab.M{"user": "${{ job.inputs.uid }}"}}}},
		Script:  []string{"echo user=$(id -u) ${{ job.inputs.replicas * 2 }}-${{ job.inputs.dry || job.inputs.tags[1] }}", "touch a b", "@on"},
		After:   []string{`echo 'after ${{ job.inputs.text }} \${{ 2 }}'`},
		Hold:    []string{"on"},
		Artifacts: []gitlab.M{{
			"paths": []string{"${{ job.inputs.tags[0] }}"}, "when": `${{ job.inputs.dry && "on_failure" || "always" }}`,
			"artifact_type": "archive", "artifact_format": "zip",
		}},
	})
	assert.Contains(t, w.Reach(job, "on").String(), "Image:"+harness.BusyboxImage)

	runner.Kill()
	runner.Start()
	job.Release("on")
	w.Finish(job, gitlab.Success)
	assert.Contains(t, job.Log(), "has taken over")
	assert.Subset(t, job.Lines(), []string{"user=1234 6-b", "after ${{ 1 + 1 }} ${{ 2 }}"})
	assert.Equal(t, []string{"a"}, artifactsEntries(t, job.Artifact("archive")))
	w.AwaitNoLeftovers()
}

func TestJobsWithFaultyInputsGetNoPod(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Kubernetes: `allowed_images = ["e2e.invalid/*"]`})

	typo := w.Submit(gitlab.JobSpec{Inputs: gitlab.M{"target": "staging"}, Script: []string{"true", "echo ${{ job.inputs.tagret }}"}})
	assert.Equal(t, "runner_configuration_error", w.Finish(typo, gitlab.Failed).FailureReason)
	assert.Contains(t, typo.Log(), `failed to interpolate job inputs: script[1], line 1, column 21: unknown key "tagret"`)

	// The pattern matches this image as it is written, but not once it is filled in.
	disallowed := w.Submit(gitlab.JobSpec{Inputs: gitlab.M{"name": "other/image"}, Image: "e2e.invalid/${{ job.inputs.name }}", Script: []string{"true"}})
	w.Finish(disallowed, gitlab.Failed)
	assert.Contains(t, disallowed.Log(), `disallowed image "e2e.invalid/other/image"`)
	assert.Empty(t, w.PodEvents())
}
