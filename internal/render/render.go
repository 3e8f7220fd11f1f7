// Package render prints the objects that a config gives, with no cluster.
package render

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull"
)

// Options says for which manager and moment to render.
type Options struct {
	SystemID string
	Now      time.Time
	// Full keeps the driver's scripts, which are the same for every runner.
	Full bool
}

// Write writes, as YAML documents, the pod of a job that asks for nothing, its budget if it has one, the
// pool at the size that it has now, and a pod that pulls an image for the pool. It leaves out the job's Secrets.
func Write(w io.Writer, runner *common.RunnerConfig, opts Options) error {
	plan, err := podspec.TypicalPlan(runner)
	if err != nil {
		return err
	}
	deployment, err := autoscaler.Deployment(runner, opts.SystemID, opts.Now)
	if err != nil {
		return err
	}
	pulls, err := prepull.NewPlan(runner, opts.SystemID)
	if err != nil {
		return err
	}
	title := func(what string) string { return fmt.Sprintf("Runner %q: %s", runner.Name, what) }

	comments := []string{title("the pod of a job that asks for nothing")}
	if !opts.Full {
		abridge(plan.Pod)
		comments = append(comments, "The driver's scripts are left out; --full prints them")
	}
	for _, key := range slices.Sorted(maps.Keys(plan.RunningAnnotations)) {
		comments = append(comments, fmt.Sprintf("While the job runs it also has the annotation %s: %q", key, plan.RunningAnnotations[key]))
	}
	for _, text := range plan.Warnings {
		comments = append(comments, "Warning: "+text)
	}
	err = writeDocument(w, plan.Pod, comments...)
	if err == nil && plan.Budget != nil {
		err = writeDocument(w, plan.Budget, title("that pod's disruption budget"))
	}
	if err == nil && deployment != nil {
		err = writeDocument(w, deployment, title("the pause pods, at their present number with no job"))
	}
	if err == nil && pulls != nil {
		err = writeDocument(w, pulls.SamplePod(), title("a pod that pulls an image to a node, where a pause pod owns it"), describePulls(pulls))
	}
	return err
}

func describePulls(plan *prepull.Plan) string {
	text := "There is one such pod after another for " + strings.Join(plan.Images, ", ")
	if plan.Recent > 0 {
		text += fmt.Sprintf(", and for up to %d more that recent jobs have used most", plan.Recent)
	}
	return text
}

// abridge replaces the driver's scripts, and keeps any that the config gives.
func abridge(pod *corev1.Pod) {
	ours := driver.Layout{}.HelperCommand(0)
	for _, c := range pod.Spec.Containers {
		if c.Name != driver.Helper {
			continue
		}
		for _, argv := range [][]string{c.Command, c.Args} {
			for i, argument := range argv {
				// A pod's spec has each $ doubled.
				if strings.Contains(argument, "\n") && slices.Contains(ours, strings.ReplaceAll(argument, "$$", "$")) {
					argv[i] = "..."
				}
			}
		}
	}
}

func writeDocument(w io.Writer, object runtime.Object, comments ...string) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return fmt.Errorf("rendering a %T: %w", object, err)
	}
	delete(fields, "status")
	body, err := yaml.Marshal(fields)
	if err != nil {
		return fmt.Errorf("rendering a %T: %w", object, err)
	}
	_, err = fmt.Fprintf(w, "---\n# %s\n%s", strings.ReplaceAll(strings.Join(comments, "\n"), "\n", "\n# "), body)
	return err
}
