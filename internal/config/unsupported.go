package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// Unsupported is a key or a feature flag of upstream's runner that has no effect in this one.
type Unsupported struct {
	Name   string
	Reason string
}

func (u Unsupported) String() string { return u.Name + " has no effect: " + u.Reason }

const (
	noSuspend    = "environments cannot be suspended"
	noSteps      = "jobs run as shell scripts, without the step runner"
	noWindows    = "it concerns Windows or PowerShell"
	noDocker     = "it concerns another executor"
	officialOnly = "only upstream's helper image reads it"
	oneLogForm   = "log fields have one set of names"
)

// unsupportedKeys are the keys without effect. A table stands for all that is in it.
var unsupportedKeys = []Unsupported{
	{"sentry_dsn", "errors go to the log and to metrics, not to Sentry"},
	{"user", "jobs run as their pod's user, and the manager as whoever starts it"},
	{"log_field_schema_version", oneLogForm},
	{"log_field_dual_emit_target", oneLogForm},
	{"experimental", "there is no usage logger"},
	{"runners.experimental", "there is no boot check; gitlab-runner doctor checks the token and the cluster"},
	{"runners.referees", "referees serve the Docker Machine executor"},
	{"runners.proxy_exec", "commands are not run through the helper"},
	{"runners.use_slot_cgroups", noDocker},
	{"runners.slot_cgroup_template", noDocker},
	{"runners.step_runner_image", noSteps},
	{"runners.kubernetes.suspend_pvc_size", noSuspend},
	{"runners.kubernetes.suspend_pvc_storage_class", noSuspend},
	{"runners.kubernetes.services.suspend_data_path", noSuspend},
}

// unsupportedFlags are the feature flags that change nothing, whichever way they are set.
var unsupportedFlags = []Unsupported{
	{"FF_USE_LEGACY_KUBERNETES_EXECUTION_STRATEGY", "stages always run through the pod's driver"},
	{"FF_USE_DUMB_INIT_WITH_KUBERNETES_EXECUTOR", "the pod's driver always reaps orphaned processes"},
	{"FF_RESOLVE_FULL_TLS_CHAIN", "jobs get the chain that the manager verified, and nothing is fetched"},
	{"FF_WAIT_FOR_POD_TO_BE_REACHABLE", "attaching to a pod is always retried"},
	{"FF_USE_DYNAMIC_TRACE_FORCE_SEND_INTERVAL", "a quiet job's keep-alive always follows GitLab's interval"},
	{"FF_LOG_IMAGES_CONFIGURED_FOR_JOB", "the manager's log does not list a job's images"},
	{"FF_USE_FASTZIP", officialOnly},
	{"FF_USE_PARALLEL_ARTIFACT_TRANSFER", officialOnly},
	{"FF_POSIXLY_CORRECT_ESCAPES", "scripts are always quoted as POSIX has it"},
	{"FF_USE_LEGACY_BASH_EVAL", "scripts use no eval"},
	{"FF_SUSPENDABLE_ENVIRONMENTS", noSuspend},
	{"FF_CONCRETE", noSteps},
	{"FF_SCRIPT_TO_STEP_MIGRATION", noSteps},
	{"FF_USE_JOB_ROUTER", "jobs are always asked of GitLab itself"},
	{"FF_USE_LEGACY_S3_CACHE_ADAPTER", "there is one S3 adapter"},
	{"FF_USE_LEGACY_GCS_CACHE_ADAPTER", "there is one GCS adapter"},
	{"FF_USE_WINDOWS_LEGACY_PROCESS_STRATEGY", noWindows},
	{"FF_USE_WINDOWS_JOB_OBJECT", noWindows},
	{"FF_USE_POWERSHELL_PATH_RESOLVER", noWindows},
	{"FF_DISABLE_POWERSHELL_STDIN", noWindows},
	{"FF_TEST_FEATURE", "it exists for upstream's tests"},
	{"FF_NETWORK_PER_BUILD", noDocker},
	{"FF_DISABLE_UMASK_FOR_DOCKER_EXECUTOR", noDocker},
	{"FF_USE_INIT_WITH_DOCKER_EXECUTOR", noDocker},
	{"FF_USE_DOCKER_AUTOSCALER_DIAL_STDIO", noDocker},
	{"FF_USE_FLEETING_ACQUIRE_HEARTBEATS", noDocker},
	{"FF_USE_NATIVE_CONTAINER_STOP", noDocker},
}

// InertFlags returns the feature flags that a job has changed from their defaults to no effect.
// isOn gives a flag's value for that job.
func InertFlags(isOn func(name string) bool) []Unsupported {
	var inert []Unsupported
	defaults := flagDefaults()
	for _, flag := range unsupportedFlags {
		if isOn(flag.Name) != defaults[flag.Name] {
			inert = append(inert, flag)
		}
	}
	return inert
}

func flagDefaults() map[string]bool {
	defaults := map[string]bool{}
	for _, flag := range featureflags.GetAll() {
		defaults[flag.Name] = flag.DefaultValue
	}
	return defaults
}

// WhySkipped says why this program cannot serve a runner's entry, and which key says so.
// Both are empty if it can.
func WhySkipped(runner *common.RunnerConfig) (key, reason string) {
	switch {
	case runner.Executor != "" && runner.Executor != common.ExecutorKubernetes:
		return "executor", "the executor " + strconv.Quote(runner.Executor) + " is not supported, only kubernetes"
	case runner.Kubernetes.NodeSelector["kubernetes.io/os"] == "windows":
		return "kubernetes.node_selector", "Windows pods are not supported"
	case runner.GetShell() != "bash" && runner.GetShell() != "sh":
		return "shell", "the shell " + strconv.Quote(runner.Shell) + " is not supported, only bash and sh"
	}
	return "", ""
}

func unsupportedKey(path string) (Unsupported, bool) {
	for _, entry := range unsupportedKeys {
		if within(path, entry.Name) {
			return entry, true
		}
	}
	return Unsupported{}, false
}

// checkSupported warns of a key without effect, unless its value asks for nothing.
func checkSupported(r *report, name, path string, value any) {
	entry, listed := unsupportedKey(name)
	if !listed || entry.Name != name {
		return
	}
	if !isBlank(value) {
		r.warn(path, "has no effect: %s", entry.Reason)
	}
}

// checkFeatureFlags warns of the flags that a runner sets to no effect.
func checkFeatureFlags(r *report, path string, runner *common.RunnerConfig) {
	values, keys := flagDefaults(), map[string]string{}
	known := slices.Sorted(maps.Keys(values))

	for i, variable := range runner.Environment {
		name, text, _ := strings.Cut(variable, "=")
		if on, err := strconv.ParseBool(text); err == nil && slices.Contains(known, name) {
			values[name], keys[name] = on, nth(path+".environment", i)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(runner.FeatureFlags)) {
		values[name], keys[name] = runner.FeatureFlags[name], JoinKey(path+".feature_flags", name)
		if !r.wantsAdvice() {
			continue
		}
		switch similar, _ := nearest(name, known, strings.Clone); {
		case similar == "":
			r.warn(keys[name], "unknown or retired feature flag, ignored")
		case similar != name:
			r.warn(keys[name], "unknown feature flag, ignored; did you mean %s?", similar)
		}
	}
	for _, flag := range InertFlags(func(name string) bool { return values[name] }) {
		r.warn(keys[flag.Name], "%s", flag)
	}
}
