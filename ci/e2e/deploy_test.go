package e2e

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const restrictedValues = `
config: |
  concurrent = 4
  [[runners]]
    url = "{{ .Values.gitlabUrl }}"
    token = "$CI_SERVER_TOKEN"
    executor = "kubernetes"
    [runners.kubernetes]
      namespace = "{{ .Release.Namespace }}"
      image = "` + harness.NonRootImage + `"
      helper_image = "{{ .Values.image }}"
      pod_labels = {colour = "{{ .Values.colour }}"}
      allow_privilege_escalation = false
      cap_drop = ["ALL"]
      pod_security_context = {run_as_non_root = true, run_as_user = 1000, seccomp_profile = {type = "RuntimeDefault"}}
      helper_container_security_context = {read_only_root_filesystem = true}
      running_pod_annotations = {busy = "true"}
      running_manager_annotations = {busy = "true"}
      autoscaler = {policy = [{idle_count = 2}]}
      reaper = {}
`

func TestOurChartKeepsTheJobAndThePoolThroughARollout(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.UseGitLab(gitlab.Options{TLS: true})
	restrictNamespace(w)
	createSecrets(w)
	r := installChart(t, w, ourChart, "--values", w.WriteFile("values.yaml", restrictedValues), "--set",
		fmt.Sprintf("image=%s,gitlabUrl=%s,tokenSecret=token,certsSecret=certs,colour=red", pushRelease(t, w), w.GitLab.URL))
	old := r.awaitManager()
	assertDoctorFindsNothing(t, r.exec(old, "gitlab-runner", "doctor", "--json"))
	awaitHandover := r.watchPool()

	job := w.Submit(gitlab.JobSpec{
		Script: []string{"cat README.md", "@middle", "echo made >result"}, Hold: []string{"middle"},
		Artifacts: []gitlab.M{{"paths": []string{"result"}, "artifact_type": "archive", "artifact_format": "zip"}},
	})
	assert.Equal(t, "true", w.Reach(job, "middle").Annotations["busy"])
	assert.Equal(t, "true", w.Pod(old).Annotations["busy"])

	savedID := r.exec(old, "cat", "/home/gitlab-runner/.gitlab-runner/.runner_system_id")
	successor := r.roll()
	r.awaitDraining(old)
	job.Release("middle")
	first := w.Finish(job, gitlab.Success)
	assert.Equal(t, savedID, first.SystemID)
	assert.Len(t, job.Reached("middle"), 1)
	assert.Contains(t, job.Lines(), "hello from the repository")
	assert.NotNil(t, job.Artifact("archive"))
	w.Until("the old manager is gone", func() bool { return w.Pod(old) == nil })
	awaitHandover()

	output, err := helm(w, "upgrade", releaseName, ourChart, "--reuse-values", "--set", "colour=blue")
	require.NoError(t, err, output)
	w.Until("the manager has reloaded its config", func() bool {
		r.refreshVolumes(successor)
		return strings.Contains(r.exec(successor, "curl", "-s", "localhost:9252/metrics"), "configuration_loaded_total 2")
	})
	next := w.Submit(gitlab.JobSpec{Script: []string{"@on"}, Hold: []string{"on"}})
	assert.Equal(t, "blue", w.Reach(next, "on").Labels["colour"])
	next.Release("on")
	assert.NotEqual(t, first.SystemID, w.Finish(next, gitlab.Success).SystemID)

	output, err = helm(w, "uninstall", releaseName)
	require.NoError(t, err, output)
	w.AwaitPausePods(0)
}

// E2E_UPSTREAM_CHART names a copy of upstream's chart, to use in place of the stand-in.
func TestTheImageServesUpstreamsChartAndAsTheHelper(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.UseGitLab(gitlab.Options{TLS: true})
	createSecrets(w)
	w.Apply("{apiVersion: v1, kind: Secret, metadata: {name: s3}, stringData: {accesskey: the-access-key, secretkey: the-secret-key}}")
	image := pushRelease(t, w)
	r := installChart(t, w, cmp.Or(os.Getenv("E2E_UPSTREAM_CHART"), "testdata/stock-chart"),
		"--values", "../../deploy/upstream/values.yaml", "--values", "../../deploy/upstream/features.yaml",
		"--set", fmt.Sprintf("image.registry=%s,image.tag=%s,gitlabUrl=%s", image.RegistryStr(), image.TagStr(), w.GitLab.URL),
		"--set", "runners.secret=token,runners.cache.secretName=s3,certsSecretName=certs",
		"--set", "readinessProbe.initialDelaySeconds=1,readinessProbe.periodSeconds=2")
	old := r.awaitManager()
	awaitHandover := r.watchPool()
	r.exec(old, "/bin/bash", "/configmaps/check-live", "60")
	assertDoctorFindsNothing(t, r.exec(old, "gitlab-runner", "doctor", "--json"))
	assert.Contains(t, r.exec(old, "cat", "/home/gitlab-runner/.gitlab-runner/config.toml"), `SecretKey = "the-secret-key"`)
	assert.Equal(t, "gitlab-runner\nJST\n", r.exec(old, "sh", "-c", "id -un; TZ=Asia/Tokyo date +%Z"))

	project := w.GitLab.Project("group/large")
	project.AddSubmodule("library", "../project.git", w.GitLab.Project(gitlab.DefaultProject))
	project.Commit(map[string]string{".gitattributes": "*.bin filter=lfs\n", "model.bin": project.StoreLFS("from the LFS store\n")})
	job := w.Submit(gitlab.JobSpec{
		Project: project, Image: harness.BashImage, Vars: map[string]string{"GIT_SUBMODULE_STRATEGY": "recursive"},
		Script: []string{"cat model.bin library/README.md", "@middle", "umask 077; echo made >result"}, Hold: []string{"middle"},
		Artifacts: []gitlab.M{{"paths": []string{"result"}, "artifact_type": "archive", "artifact_format": "zip"}},
	})
	pod := w.Reach(job, "middle")
	assert.Equal(t, "true", w.Pod(old).Annotations["karpenter.sh/do-not-disrupt"])
	checkTheImagesPrograms(t, w, pod.Name)

	r.roll()
	r.awaitDraining(old)
	assert.Len(t, w.GitLab.Calls(gitlab.UnregisterManager), 1)
	// The image's stop signal reaches the helper too, which must outlast it.
	w.DeletePod(pod.Name, 120)
	w.Until("the kubelet is stopping the job's pod", func() bool {
		return strings.Contains(w.Kubectl("get", "events", "--field-selector", "involvedObject.name="+pod.Name), "Stopping container helper")
	})
	job.Release("middle")
	w.Finish(job, gitlab.Success)
	assert.Subset(t, job.Lines(), []string{"from the LFS store", "hello from the repository"})
	assert.NotNil(t, job.Artifact("archive"))
	w.Until("the old manager is gone", func() bool { return w.Pod(old) == nil })
	awaitHandover()
}

// checkTheImagesPrograms uses a job's helper container, which is the image as root.
func checkTheImagesPrograms(t *testing.T, w *harness.World, pod string) {
	t.Helper()
	script := `
		set -eu
		ssh -V; /usr/local/bin/tini --version; setsid true; echo | awk 1 | sed 1d | xargs true
		test "$(grep -c 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt)" -gt 100
		test -z "$(find / -xdev -type f -perm /6000)"
		test ! -e /etc/machine-id # every manager would have the same system ID

		echo "$2" >/etc/gitlab-runner/certs.crt
		export CA_CERTIFICATES_PATH=/etc/gitlab-runner/certs.crt
		printf '[[runners]]\nurl="%s"\ntoken="%s"\nexecutor="kubernetes"\n' "$1" "$3" >/tmp/config.toml
		verify() { "$@" verify --config /tmp/config.toml 2>&1 | grep -c 'is valid' || :; }
		echo "without the entrypoint: $(verify gitlab-runner)"
		echo "as a user: $(verify setpriv --reuid 100 /entrypoint)"
		/entrypoint sh -c :
		size=$(wc -c </etc/ssl/certs/ca-certificates.crt)
		/entrypoint sh -c :
		test "$(wc -c </etc/ssl/certs/ca-certificates.crt)" = "$size"
		echo "once root has passed it: $(verify gitlab-runner)"`
	output := w.Kubectl("exec", pod, "-c", "helper", "--", "bash", "-c", script, "-", w.GitLab.URL, string(w.GitLab.CA.Cert), gitlab.RunnerToken)
	assert.Contains(t, output, "without the entrypoint: 0\nas a user: 1\nonce root has passed it: 1\n")
}
