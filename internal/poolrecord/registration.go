package poolrecord

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// Registration is what the pools of one registered runner have in common, whichever manager made them.
type Registration struct {
	// ShortToken is as a label has it.
	ShortToken string
	// Runner is as a Record has it.
	Runner string
}

// RegistrationOf returns the registration by which the pools of runner are recognised.
func RegistrationOf(runner *common.RunnerConfig) Registration {
	r := Registration{ShortToken: podspec.LabelValue(runner.ShortToken())}
	if runner.ID != 0 {
		r.Runner = Digest(strings.TrimRight(runner.URL, "/"), runner.ID)
	}
	return r
}

// Matches reports whether d is a pool of this registered runner, under this token or an earlier one.
func (r Registration) Matches(d *appsv1.Deployment) bool {
	return d.Labels[podspec.LabelShortToken] == r.ShortToken || r.Runner != "" && Read(d).Runner == r.Runner
}
