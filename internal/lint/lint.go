// Package lint finds settings that load, but that do not do what their author probably means.
package lint

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Annotations that other controllers act on.
const (
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
	doNotEvict   = "karpenter.sh/do-not-evict"
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	cleanupTTL   = "pod-cleanup.gitlab.com/ttl"
)

// Traps returns the warnings for every entry that this program can serve, in the order of the file.
func Traps(loaded *config.Loaded) []config.Problem {
	var problems []config.Problem
	for i, runner := range loaded.All {
		if _, reason := config.WhySkipped(runner); reason != "" {
			continue
		}
		for _, found := range slices.Concat(runnerTraps(runner), sharedNodeTraps(runner, loaded.All)) {
			problems = append(problems, loaded.ProblemAt(i, found.key, found.advice))
		}
	}
	slices.SortStableFunc(problems, func(a, b config.Problem) int { return cmp.Compare(a.Line, b.Line) })
	return problems
}

// A trap's key is a path within a runner's entry.
type trap struct {
	key, advice string
}

// A rule returns advice on one label or annotation, or "" if it has none.
type rule func(key, value string) string

func runnerTraps(runner *common.RunnerConfig) []trap {
	k := &runner.Kubernetes
	traps := slices.Concat(
		apply("pod_labels", k.PodLabels, reserved, notAnAnnotation),
		apply("pod_annotations", k.PodAnnotations, retired, protectsWaitingPods),
		apply("running_pod_annotations", k.RunningPodAnnotations, reserved, retired, protectsNothing),
		apply("running_manager_annotations", k.RunningManagerAnnotations, retired, protectsNothing),
		podTraps(runner),
		keepTraps(k),
	)
	if pool := k.Autoscaler; pool != nil {
		traps = slices.Concat(traps,
			apply("autoscaler.pause_pod_labels", pool.PausePodLabels, reserved, pinsWarmNodes, expiresThePool),
			apply("autoscaler.pause_pod_annotations", pool.PausePodAnnotations, reserved, pinsWarmNodes, expiresThePool, jobVariable),
			poolTraps(runner))
	}
	return traps
}

// apply gives the first advice that the rules have for each entry of a table.
func apply(table string, entries map[string]string, rules ...rule) []trap {
	var traps []trap
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		for _, rule := range rules {
			if advice := rule(key, entries[key]); advice != "" {
				traps = append(traps, trap{config.JoinKey("kubernetes."+table, key), advice})
				break
			}
		}
	}
	return traps
}

func when(found bool, advice string) string {
	if found {
		return advice
	}
	return ""
}

// holdsNode reports whether a node autoscaler leaves a node alone for a pod with this annotation.
func holdsNode(key, value string) bool {
	_, notDuration := time.ParseDuration(value)
	return (key == doNotDisrupt && (value == "true" || notDuration == nil)) || (key == safeToEvict && value == "false")
}

func reserved(key, _ string) string {
	return when(podspec.IsReserved(key), "keys in runner.gitlab.com are the runner's own, so this one is dropped; use a domain of yours")
}

func retired(key, _ string) string {
	return when(key == doNotEvict, fmt.Sprintf(`has done nothing since Karpenter 1.0; write %q = "true" in running_pod_annotations`, doNotDisrupt))
}

func notAnAnnotation(key, _ string) string {
	return when(key == doNotDisrupt || key == safeToEvict, "does nothing as a label; move it to running_pod_annotations")
}

func protectsWaitingPods(key, value string) string {
	return when(holdsNode(key, value), "also holds the node for a pod that runs no job, such as one stuck pulling its image "+
		"or left behind; move it to running_pod_annotations")
}

func protectsNothing(key, value string) string {
	if holdsNode(key, value) || strings.Contains(value, "$") {
		return ""
	}
	return when(key == doNotDisrupt, fmt.Sprintf(`%q does not hold the node; write "true"`, value)) +
		when(key == safeToEvict, fmt.Sprintf(`%q does not hold the node; write "false"`, value))
}

func pinsWarmNodes(key, value string) string {
	const instead = `remove it here, and write %q = %q in running_pod_annotations`
	if key == doNotEvict {
		return fmt.Sprintf("has done nothing since Karpenter 1.0, and pause pods need no protection; "+instead, doNotDisrupt, "true")
	}
	return when(holdsNode(key, value), fmt.Sprintf("would pin every warm node, though no job runs there; "+instead, key, value))
}

func expiresThePool(key, _ string) string {
	return when(key == cleanupTTL, "would have the pool's pods deleted again and again; keep it in pod_annotations alone")
}

var variable = regexp.MustCompile(`\$\{?[A-Za-z_]`)

func jobVariable(_, value string) string {
	return when(variable.MatchString(value), "pause pods have no job, so variables are not expanded; write a fixed value, or move it to pod_annotations")
}

func keepTraps(k *common.KubernetesConfig) []trap {
	switch {
	case k.KeepFailedPodsFor > 0 && k.NamespacePerJob:
		return []trap{{"kubernetes.keep_failed_pods_for", "does nothing with namespace_per_job, since only pods in the runner's own namespace are kept"}}
	case k.KeepFailedPodsFor == 0 && k.KeepFailedPodsMax > 0:
		return []trap{{"kubernetes.keep_failed_pods_max", `does nothing without keep_failed_pods_for; set that to a time such as "30m"`}}
	}
	return nil
}

func poolTraps(runner *common.RunnerConfig) []trap {
	if !runner.Kubernetes.Autoscaler.Enabled() {
		return []trap{{"kubernetes.autoscaler", "has no policy, so there are no pause pods; add [[runners.kubernetes.autoscaler.policy]] with an idle_count"}}
	}
	var traps []trap
	for _, warning := range autoscaler.Lint(runner) {
		key, advice, _ := strings.Cut(warning, ": ")
		traps = append(traps, trap{key, advice})
	}
	return traps
}

// podTraps builds the pod of a job that asks for nothing.
func podTraps(runner *common.RunnerConfig) []trap {
	plan, err := podspec.TypicalPlan(runner)
	patches := featureflags.UseAdvancedPodSpecConfiguration
	switch {
	case err != nil:
		return []trap{{"kubernetes", "a job that asks for nothing would fail: " + err.Error()}}
	case len(runner.Kubernetes.PodSpec) > 0 && !spec.RunnerFlag(runner, patches):
		return []trap{{"kubernetes.pod_spec", "applies only to jobs that ask for it; write " + patches + " = true in [runners.feature_flags]"}}
	}
	var traps []trap
	for _, warning := range plan.Warnings {
		traps = append(traps, trap{"kubernetes", "each job would be warned: " + warning})
	}
	return traps
}
