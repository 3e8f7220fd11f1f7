package harness

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

const (
	reportedLines = 60
	reportedJobs  = 6
)

// report returns what one needs to see why a test has failed.
func (w *World) report() string {
	var out strings.Builder
	section := func(title, text string) {
		if text != "" {
			fmt.Fprintf(&out, "\n--- %s\n%s", title, host.Tail(text, reportedLines))
		}
	}
	for _, runner := range w.runners {
		section(filepath.Base(runner.Dir), runner.Log())
	}
	for name, path := range w.logs {
		text, _ := os.ReadFile(path)
		section(name, stripColours(text))
	}
	for _, job := range jobsToReport(w.GitLab.Jobs()) {
		status := job.Status()
		section(fmt.Sprintf("job %d: %s %s", job.ID, status.State, status.FailureReason), job.Log()+" ")
	}
	section("pods in "+w.Namespace, describePods(w.allPods()))
	if secrets, err := w.Core.Secrets(w.Namespace).List(w.Ctx, metav1.ListOptions{}); err == nil {
		var text strings.Builder
		for _, secret := range secrets.Items {
			fmt.Fprintf(&text, "%s: %v\n", secret.Name, slices.Sorted(maps.Keys(secret.Data)))
		}
		section("secrets and their keys", text.String())
	}
	if events, err := w.Core.Events(w.Namespace).List(w.Ctx, metav1.ListOptions{FieldSelector: "type=Warning"}); err == nil {
		var text strings.Builder
		for _, event := range events.Items {
			fmt.Fprintf(&text, "%s: %s: %s\n", event.InvolvedObject.Name, event.Reason, event.Message)
		}
		section("warnings", text.String())
	}
	return out.String()
}

// jobsToReport takes the latest jobs, and prefers those that did not succeed.
func jobsToReport(jobs []*gitlab.Job) []*gitlab.Job {
	others := slices.DeleteFunc(slices.Clone(jobs), func(job *gitlab.Job) bool { return job.Status().State == gitlab.Success })
	if len(jobs) > reportedJobs && len(others) > 0 {
		jobs = others
	}
	return jobs[max(0, len(jobs)-reportedJobs):]
}

func describePods(pods []corev1.Pod) string {
	var text strings.Builder
	for _, pod := range pods {
		fmt.Fprintf(&text, "%s: %s on %q", pod.Name, pod.Status.Phase, pod.Spec.NodeName)
		if pod.DeletionTimestamp != nil {
			text.WriteString(", terminating")
		}
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil {
				fmt.Fprintf(&text, ", %s waits (%s)", container.Name, waiting.Reason)
			} else if ended := container.State.Terminated; ended != nil {
				fmt.Fprintf(&text, ", %s ended with %d (%s)", container.Name, ended.ExitCode, ended.Reason)
			}
		}
		text.WriteByte('\n')
	}
	return text.String()
}
