// Command demo runs one job on a throw-away cluster and shows what the runner does around it.
package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

const protection = "karpenter.sh/do-not-disrupt"

const template = `[[runners]]
  [runners.kubernetes]
    memory_request = "256Mi"
    [runners.kubernetes.running_pod_annotations]
      "` + protection + `" = "true"
    [runners.kubernetes.autoscaler.pause_pod_labels]
      "team" = "platform-ci"
    [runners.kubernetes.autoscaler.pause_pod_annotations]
      "arm/include" = "true"
    [[runners.kubernetes.autoscaler.policy]]
      idle_count = 2
`

func main() {
	harness.Command(func(t harness.T) {
		w := harness.New(t)
		runner := register(t, w)

		heading("Starting the runner, which holds room for two jobs")
		runner.Start()
		showPausePods(w.AwaitPausePods(2))

		runJob(w)

		heading("The runner's own log")
		quote(runner.Log())
	})
}

func register(t harness.T, w *harness.World) *harness.Runner {
	heading("Registering a runner at " + w.GitLab.URL + ", a stand-in for GitLab, with this template")
	quote(template)
	runner := w.NewRunner()
	output, status := runner.CLI("register", "--non-interactive", "--name", "demo", "--url", w.GitLab.URL, "--token", gitlab.RunnerToken,
		"--executor", "kubernetes", "--template-config", runner.WriteFile("template.toml", template),
		"--kubernetes-namespace", w.Namespace, "--kubernetes-image", harness.GitImage, "--kubernetes-helper-image", harness.HelperImage())
	quote(output)
	require.Zero(t, status, "register failed")
	return runner
}

func showPausePods(pods []corev1.Pod) {
	for _, pod := range pods {
		fmt.Printf("    pause pod %s on %s\n", pod.Name, pod.Spec.NodeName)
		showMap("label", pod.Labels)
		showMap("annotation", pod.Annotations)
	}
}

func showMap(kind string, values map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fmt.Printf("      %-10s  %s=%s\n", kind, key, values[key])
	}
}

func runJob(w *harness.World) {
	heading("Running a job")
	job := w.Submit(gitlab.JobSpec{
		Script: []string{
			"git log --oneline", "cat README.md", `echo "This is the pod $(hostname)"`, `echo "The password is $PASSWORD"`, "sleep 2",
		},
		After:     []string{`echo "The job's status is $CI_JOB_STATUS"`},
		Variables: []gitlab.Variable{{Key: "PASSWORD", Value: "correct-horse-battery", Masked: true}},
	})
	w.Finish(job, gitlab.Success)
	quote(job.Log())

	w.AwaitNoLeftovers()
	heading("The job's pod as the API server saw it, and when it had " + protection)
	showLife(w, job)
}

// showLife prints a line for each change of the job pod's phase or protection.
func showLife(w *harness.World, job *gitlab.Job) {
	last := ""
	for _, event := range w.PodEvents() {
		if event.Pod.Annotations[harness.JobIDAnnotation] == "" {
			continue
		}
		if line := describe(event); line != last {
			fmt.Printf("    %5.2f s after pickup  %s\n", event.Time.Sub(job.Status().PickedAt).Seconds(), line)
			last = line
		}
	}
}

func describe(event harness.PodEvent) string {
	phase := string(event.Pod.Status.Phase)
	switch {
	case event.Type == watch.Deleted:
		return "Gone"
	case event.Pod.DeletionTimestamp != nil:
		phase = "Terminating"
	}
	if _, protected := event.Pod.Annotations[protection]; protected {
		return fmt.Sprintf("%-12s annotated: its node must stay", phase)
	}
	return fmt.Sprintf("%-12s not annotated: its node may go", phase)
}

func heading(text string) { fmt.Printf("\n==> %s\n", text) }

func quote(text string) {
	for line := range strings.Lines(strings.TrimSpace(text) + "\n") {
		fmt.Print("    | ", line)
	}
}
