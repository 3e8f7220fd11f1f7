package doctor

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
)

// RenderOptions says for which manager and moment to render.
type RenderOptions struct {
	SystemID string
	Now      time.Time
	// Full keeps the driver's scripts and the FF_ variables, some hundred lines that differ little between runners.
	Full bool
}

// Render writes, as YAML documents, the pod of a job that asks for nothing, its budget if it has one, and
// the pool at the size that it has now. It leaves out the job's Secrets.
func Render(w io.Writer, runner *common.RunnerConfig, opts RenderOptions) error {
	plan, err := podspec.TypicalPlan(runner)
	if err != nil {
		return err
	}
	deployment, err := autoscaler.Deployment(runner, opts.SystemID, opts.Now)
	if err != nil {
		return err
	}
	title := func(what string) string { return fmt.Sprintf("Runner %q: %s", runner.Name, what) }

	comments := []string{title("the pod of a job that asks for nothing")}
	if !opts.Full {
		abridge(plan.Pod)
		comments = append(comments, "The driver's scripts and the FF_ variables are left out; --full prints them")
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
	return err
}

func abridge(pod *corev1.Pod) {
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		c.Env = slices.DeleteFunc(c.Env, func(v corev1.EnvVar) bool { return strings.HasPrefix(v.Name, "FF_") })
		for _, argv := range [][]string{c.Command, c.Args} {
			// The script comes just before the name that it runs under.
			if name := slices.Index(argv, "gitlab-runner-driver"); name > 0 {
				argv[name-1] = "..."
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
