package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestTheLogNamesTheGuardThatIgnoresAVariable(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})

	job := w.Submit(gitlab.JobSpec{
		Script: []string{"true"}, Vars: map[string]string{"KUBERNETES_CPU_REQUEST": "64", "KUBERNETES_BEARER_TOKEN": "the-jobs-own-token"},
	})
	w.Finish(job, gitlab.Success)

	log := strings.Join(job.Lines(), "\n")
	assert.Regexp(t, `WARNING: Ignoring KUBERNETES_CPU_REQUEST: .* cpu_request_overwrite_max_allowed`, log)
	assert.Regexp(t, `WARNING: Ignoring KUBERNETES_BEARER_TOKEN: .* bearer_token_overwrite_allowed`, log)
	assert.NotContains(t, log, "the-jobs-own-token")
}
