package network

import (
	"cmp"
	"maps"
	"runtime"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

// features says what GitLab may ask of this runner. GitLab fails a job that needs one that is off.
var features = map[string]bool{
	"artifacts":                 true,
	"artifacts_exclude":         true,
	"cache":                     true,
	"cancel_gracefully":         true,
	"cancelable":                true,
	"fallback_cache_keys":       true,
	"image":                     true,
	"image_executor_opts":       true,
	"job_inputs":                true,
	"masking":                   true,
	"multi_build_steps":         true,
	"raw_variables":             true,
	"refspecs":                  true,
	"return_exit_code":          true,
	"service_multiple_aliases":  true,
	"service_variables":         true,
	"services":                  true,
	"trace_checksum":            true,
	"trace_reset":               true,
	"trace_size":                true,
	"two_phase_job_commit":      true,
	"upload_multiple_artifacts": true,
	"upload_raw_artifacts":      true,
	"variables":                 true,
	"vault_secrets":             true,

	"native_steps_integration": false,
	"proxy":                    false,
	"service_executor_opts":    false,
	"shared":                   false,
}

// info describes the runner. GitLab stores it at first contact and seldom after, so each call has all of it.
type info struct {
	Name         string            `json:"name"`
	Version      string            `json:"version"`
	Revision     string            `json:"revision"`
	Platform     string            `json:"platform"`
	Architecture string            `json:"architecture"`
	Executor     string            `json:"executor"`
	Shell        string            `json:"shell"`
	Features     map[string]bool   `json:"features"`
	Labels       map[string]string `json:"labels,omitempty"`
}

func newInfo(runner *common.RunnerConfig, opts Options) info {
	offered := maps.Clone(features)
	offered["session"], offered["terminal"] = opts.NewSession != nil, opts.NewSession != nil
	labels := map[string]string{}
	maps.Copy(labels, opts.Labels)
	maps.Copy(labels, runner.Labels)
	return info{
		Name:         version.Name,
		Version:      version.Version,
		Revision:     version.Revision,
		Platform:     runtime.GOOS,
		Architecture: runtime.GOARCH,
		Executor:     cmp.Or(runner.Executor, common.ExecutorKubernetes),
		Shell:        runner.GetShell(),
		Features:     offered,
		Labels:       labels,
	}
}
