package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
)

// dindEntrypoint does what a job relies on in docker:dind: it needs privileges, is slow to start, writes
// the client's certificates, and only then listens.
const dindEntrypoint = `#!/bin/sh
set -e
mkdir /tmp/storage && mount -t tmpfs none /tmp/storage
sleep 3
echo "a client certificate" >"$DOCKER_TLS_CERTDIR/client/cert.pem"
echo "daemon is up with $1" | tee /tmp/storage/ping
exec httpd -f -p 2376 -h /tmp/storage
`

func TestServices(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	dind := w.Image("dind", images.Spec{Files: map[string]string{"/dockerd": dindEntrypoint}, Entrypoint: []string{"/dockerd"}})
	w.Start(harness.Config{Kubernetes: `
service_container_security_context.privileged = true
volumes.empty_dir = [
  {name = "docker-certs", mount_path = "/certs/client", medium = "Memory"},
  {name = "by-password", mount_path = "/data", sub_path = "of/$DB_PASSWORD"},
]
[[runners.kubernetes.services]]
name = "` + harness.BusyboxImage + `"
alias = "always-there"
environment = ["PORT=8081", "HEALTHCHECK_TCP_PORT=8081"]
command = ["httpd", "-f", "-p", "$(PORT)", "-h", "/etc"]`})

	const password = "the-database-password"
	job := w.Submit(gitlab.JobSpec{
		Vars: map[string]string{"DOCKER_TLS_CERTDIR": "/certs", "CI_DEBUG_SERVICES": "true"},
		Variables: []gitlab.Variable{
			{Key: "DB_PASSWORD", Value: password, Masked: true},
			{Key: "NOT_FOR_SERVICES", Value: "a private value"},
		},
		Services: []gitlab.M{
			{"name": dind, "alias": "docker", "command": []string{"--mtu=1400"}, "variables": []gitlab.M{{"key": "HEALTHCHECK_TCP_PORT", "value": "2376"}}},
			{
				"name": harness.BashImage, "alias": "db,database.internal", "entrypoint": []string{"sh", "-c"},
				"command":   []string{`env >/tmp/env; ls / >/tmp/root; echo "db starts with $PASSWORD"; exec httpd -f -p 5432 -h /tmp`},
				"variables": []gitlab.M{{"key": "PASSWORD", "value": "$DB_PASSWORD"}, {"key": "HEALTHCHECK_TCP_PORT", "value": "5432"}},
			},
			{"name": harness.BusyboxImage, "alias": "dying", "entrypoint": []string{"sh", "-c"}, "command": []string{
				`echo "refused: $(echo ` + password + ` | tr a-z A-Z) ` + password + `"; exit 3`,
			}},
			{"name": harness.BashImage, "alias": "ide", "command": []string{"httpd", "-f", "-p", "3000"}, "ports": []gitlab.M{{"number": 3000}}},
		},
		Script: []string{
			`echo "ping: $(wget -qO- http://docker:2376/ping)"`,
			"cat /certs/client/cert.pem",
			`grep -q "/of/$DB_PASSWORD /data " /proc/self/mountinfo`,
			"wget -qO- http://always-there:8081/passwd | grep -q root",
			"wget -qO- http://e2e.invalid-bash:5432/root >root && grep -qx builds root",
			`test -z "$(grep -E '^(scripts|logs)-' root)"`,
			`wget -qO- http://database.internal:5432/env >env && grep -qx "PASSWORD=$DB_PASSWORD" env`,
			`test -z "$(grep -E '^(NOT_FOR_SERVICES|DB_PASSWORD|CI_JOB_TOKEN)=' env)"`,
			"@up",
		},
		Hold: []string{"up"},
	})

	w.Reach(job, "up")
	w.AwaitLog(job, "has exited with code 3")
	w.AwaitLog(job, "refused: THE-DATABASE-PASSWORD [MASKED]")
	pod := w.PodOf(job)
	assert.NotContains(t, pod.String(), password)
	assert.NotContains(t, pod.String(), job.Token)
	services, err := w.Core.Services(w.Namespace).List(w.Ctx, metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, services.Items, 1)
	assert.Subset(t, pod.Labels, services.Items[0].Spec.Selector)
	assert.Equal(t, int32(3000), services.Items[0].Spec.Ports[0].Port)
	w.AwaitLog(job, "db starts with [MASKED]")

	job.Release("up")
	w.Finish(job, gitlab.Success)
	assert.Subset(t, job.Lines(), []string{"ping: daemon is up with --mtu=1400", "a client certificate"})
	assert.NotContains(t, job.Log(), password)
	w.AwaitNoLeftovers()
}
