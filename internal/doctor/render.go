package doctor

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// Render writes, as YAML documents, the pod of a job that asks for nothing, its budget if it has one, and
// the pool at the size that it has at now. It leaves out the job's Secrets.
func Render(w io.Writer, runner *common.RunnerConfig, systemID string, now time.Time) error {
	plan, err := podspec.TypicalPlan(runner)
	if err != nil {
		return err
	}
	deployment, err := autoscaler.Deployment(runner, systemID, now)
	if err != nil {
		return err
	}
	title := func(what string) string { return fmt.Sprintf("Runner %q: %s", runner.Name, what) }

	comments := []string{title("the pod of a job that asks for nothing")}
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
	return err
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
