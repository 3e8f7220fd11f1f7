package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
)

const allowPatches = `environment = ["FF_USE_ADVANCED_POD_SPEC_CONFIGURATION=true"]`

// Both servers start as their official images do, and later than a service of unknown port would be given.
const (
	dockerdWithTLS = `#!/bin/bash
set -e
sleep 8
mkdir -p /server && cd /server
key() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -keyout "$2key.pem" -out "$2cert.pem" "${@:3}"; }
key ca ca-
key docker ./ -CA ca-cert.pem -CAkey ca-key.pem -addext subjectAltName=DNS:docker
key client /certs/client/ -CA ca-cert.pem -CAkey ca-key.pem
cp ca-cert.pem /certs/client/ca.pem
exec dockerd --host=tcp://0.0.0.0:2376 --tlsverify --tlscacert ca-cert.pem --tlscert cert.pem --tlskey key.pem \
  --storage-driver=vfs --bridge=none --iptables=false --ip6tables=false
`
	postgresWithInit = `#!/bin/bash
set -e
sleep 8
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
initdb --no-sync --auth=trust --username=postgres /tmp/data
exec postgres -D /tmp/data -k /tmp
`
)

func TestRealDockerdAndPostgresNeedNoWaitLoop(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	dind := w.Image("engine", images.Spec{
		Packages: []string{"docker.io", "openssl", "tar", "xz-utils"}, Files: map[string]string{"/start": dockerdWithTLS}, Entrypoint: []string{"/start"},
	})
	postgres := w.Image("postgres", images.Spec{
		Packages: []string{"postgresql", "libc-bin"}, Entrypoint: []string{"/start"}, User: "1000:1000",
		Files: map[string]string{"/start": postgresWithInit, "/etc/passwd": "postgres:x:1000:1000::/tmp:/bin/sh\n"},
	})
	w.Start(harness.Config{Kubernetes: `service_container_security_context.privileged = true
volumes.empty_dir = [{name = "docker-certs", mount_path = "/certs/client", medium = "Memory"}]`})

	builds := w.Submit(gitlab.JobSpec{
		Image: dind, Services: []gitlab.M{{"name": dind, "alias": "docker"}},
		Vars:   map[string]string{"DOCKER_HOST": "tcp://docker:2376", "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": "/certs/client"},
		Script: []string{"tar c README.md | docker import - readme:1", "docker images --format 'image {{.Repository}}'"},
	})
	queries := w.Submit(gitlab.JobSpec{
		Image: postgres, Services: []gitlab.M{{"name": postgres, "alias": "db"}},
		Script: []string{`/usr/lib/postgresql/*/bin/psql -h db -U postgres -Atc "select 'answer ' || 6 * 7"`},
	})
	w.Finish(builds, gitlab.Success)
	assert.Contains(t, builds.Lines(), "image readme")
	w.Finish(queries, gitlab.Success)
	assert.Contains(t, queries.Lines(), "answer 42")
	assert.Equal(t, []string{"get_sources", "wait_for_ports", "step_script"}, scriptsSections(queries)[2:5], "the clone runs while the service starts")
}

func TestServicesAreUpBeforeUserCode(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	redis := w.Image("redis", images.Spec{})
	server := func(image, delay string, more gitlab.M) []gitlab.M {
		more["name"], more["alias"], more["entrypoint"] = image, "web", []string{"sh", "-c", "sleep " + delay + "; exec httpd -f -p8080 -h /etc"}
		return []gitlab.M{more}
	}
	const fetch = "wget -qO- http://localhost:8080/group"
	declared := gitlab.M{"ports": []gitlab.M{{"number": 8080}}}
	hook := gitlab.M{"hooks": []gitlab.M{{"name": "pre_get_sources_script", "script": []string{fetch}}}}
	cases := map[string]struct {
		job  *gitlab.Job
		says string
	}{
		"an unknown port": {w.Submit(gitlab.JobSpec{Script: []string{fetch}, Services: server(harness.BusyboxImage, "2", gitlab.M{})}), "Job succeeded"},
		"a declared port": {w.Submit(gitlab.JobSpec{Script: []string{fetch}, Services: server(harness.BusyboxImage, "12", declared)}), "port 8080"},
		"a hook":          {w.Submit(gitlab.JobSpec{Script: []string{"true"}, Services: server(harness.BusyboxImage, "12", declared), Payload: hook}), "port 8080"},
		"a wrong guess": {
			w.Submit(gitlab.JobSpec{Script: []string{"true"}, Services: []gitlab.M{{"name": redis, "entrypoint": []string{"sleep", "inf"}}}}),
			"did not listen there within 30s",
		},
		"a service that dies": {
			w.Submit(gitlab.JobSpec{Script: []string{"true"}, Services: []gitlab.M{{"name": redis, "entrypoint": []string{"sh", "-c", "sleep 5; exit 3"}}}}),
			"has exited with code 3",
		},
	}
	for name, c := range cases {
		w.Run(name, func(t *testing.T) {
			w.Finish(c.job, gitlab.Success)
			assert.Contains(t, c.job.Log(), c.says)
		})
	}
	assert.NotContains(t, cases["a service that dies"].job.Log(), "did not listen")

	alone := w.Script("true")
	w.Finish(alone, gitlab.Success)
	assert.NotRegexp(t, "Waiting .*(service|ports)", alone.Log())
}

func TestASidecarAndAProbeHoldTheJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{Runner: allowPatches, Kubernetes: `
[[runners.kubernetes.pod_spec]]
name = "a proxy, and a probe that passes at the eighth try"
patch = '''
containers:
  - {name: proxy, image: "` + harness.BusyboxImage + `", command: [sh, -c, "sleep 2; exec httpd -f -p 8080 -h /etc"]}
  - name: build
    readinessProbe: {periodSeconds: 1, timeoutSeconds: 20, exec: {command: [sh, -c, "echo >>/tmp/tries; test $(wc -l </tmp/tries) -ge 8"]}}
'''`})
	job := w.Script("test $(wc -l </tmp/tries) -ge 8", "wget -qO- http://localhost:8080/group")
	w.Finish(job, gitlab.Success)
	assert.Regexp(t, `(?s)whose ports are not known: proxy.*Getting source`, job.Log())
}
