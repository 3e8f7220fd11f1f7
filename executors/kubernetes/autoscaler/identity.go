package autoscaler

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

// identity is what a manager recognises its runner's pools by.
type identity struct {
	// name is that of the manager's own Deployment.
	name, shortToken string
	record           poolrecord.Record
}

func newIdentity(runner *common.RunnerConfig, systemID string) identity {
	registration := poolrecord.RegistrationOf(runner)
	return identity{
		name:       deploymentName(runner, systemID),
		shortToken: registration.ShortToken,
		record:     poolrecord.Record{Runner: registration.Runner},
	}
}

// sameRegistration reports whether d is a pool of this registered runner, under this token or an earlier one.
func (me identity) sameRegistration(d *appsv1.Deployment) bool {
	return poolrecord.Registration{ShortToken: me.shortToken, Runner: me.record.Runner}.Matches(d)
}

// workloadKey names a runner by the installation that runs it and by its name.
func workloadKey(runner *common.RunnerConfig, installation, pod string) string {
	if installation == "" {
		return ""
	}
	name := runner.Name
	if name == pod {
		// By default register names a runner after its host, and that name changes with each pod.
		name = ""
	}
	return poolrecord.Digest(installation, strings.TrimRight(runner.URL, "/"), name)
}
