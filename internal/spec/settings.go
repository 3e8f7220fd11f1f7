package spec

import (
	"slices"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// Settings are the parts of a runner's config that decide a job's folders, stages and log. They are
// saved with the job, so that they stay what they were under a manager with another config, token or
// release. The JSON form is part of the job record's format.
type Settings struct {
	BuildsDir string `json:"builds_dir"`
	// ProjectDir is empty for a job that was saved in format 1, which holds BuildsDir alone.
	ProjectDir  string   `json:"project_dir,omitempty"`
	CacheDir    string   `json:"cache_dir,omitempty"`
	Environment []string `json:"environment,omitempty"`
	// Flags lists the feature flags that are on.
	Flags       []string `json:"flags,omitempty"`
	OutputLimit int      `json:"output_limit,omitempty"`

	PreGetSourcesScript  string `json:"pre_get_sources_script,omitempty"`
	PostGetSourcesScript string `json:"post_get_sources_script,omitempty"`
	PreBuildScript       string `json:"pre_build_script,omitempty"`
	PostBuildScript      string `json:"post_build_script,omitempty"`

	PrepareTimeout    time.Duration `json:"prepare_timeout,omitempty"`
	GetSourcesTimeout time.Duration `json:"get_sources_timeout,omitempty"`
	BusyMaxAge        time.Duration `json:"busy_max_age,omitempty"`
}

// SettingsUnder returns the job's saved settings, or else those that the runner's config gives it.
// The latter have no ProjectDir yet.
func (a Assignment) SettingsUnder(r *common.RunnerConfig) Settings {
	if a.Settings != nil && a.Settings.ProjectDir != "" {
		return *a.Settings
	}
	s := Settings{
		BuildsDir: r.GetBuildsDir(), CacheDir: r.GetCacheDir(), Environment: r.Environment,
		Flags: enabledFlags(a.Payload, r), OutputLimit: r.GetOutputLimit(),
		PreGetSourcesScript: r.PreGetSourcesScript, PostGetSourcesScript: r.PostGetSourcesScript,
		PreBuildScript: r.PreBuildScript, PostBuildScript: r.PostBuildScript,
		PrepareTimeout: r.PrepareTimeout, GetSourcesTimeout: r.GetSourcesTimeout,
	}
	if a.Settings != nil {
		s.BuildsDir = a.Settings.BuildsDir
	}
	if reaper := r.Kubernetes.Reaper; reaper != nil && !reaper.DryRun {
		s.BusyMaxAge = reaper.GetBusyMaxAge()
	}
	return s
}

// Flag reports whether the feature flag is on.
func (s *Settings) Flag(name string) bool { return slices.Contains(s.Flags, name) }

// over returns a copy of the config with these settings in it.
func (s *Settings) over(runner *common.RunnerConfig) *common.RunnerConfig {
	r := *runner
	r.Environment, r.OutputLimit = s.Environment, s.OutputLimit
	r.PreGetSourcesScript, r.PostGetSourcesScript = s.PreGetSourcesScript, s.PostGetSourcesScript
	r.PreBuildScript, r.PostBuildScript = s.PreBuildScript, s.PostBuildScript
	return &r
}

// RunnerFlag reports whether the feature flag is on for a job that does not set it.
func RunnerFlag(runner *common.RunnerConfig, name string) bool {
	return slices.Contains(enabledFlags(&Payload{}, runner), name)
}

// enabledFlags resolves every feature flag that upstream knows. The runner's feature_flags beat the
// job's variables, which beat the runner's environment.
func enabledFlags(p *Payload, runner *common.RunnerConfig) (enabled []string) {
	given := slices.Concat(ParseEnvironment(runner.Environment), p.Variables)
	for _, flag := range featureflags.GetAll() {
		value, pinned := runner.FeatureFlags[flag.Name]
		if value || !pinned && given.Bool(flag.Name, flag.DefaultValue) {
			enabled = append(enabled, flag.Name)
		}
	}
	return enabled
}
