package common

import (
	"cmp"
	"time"

	"k8s.io/utils/ptr"
)

// ExecutorKubernetes names the one executor that this runner has.
const ExecutorKubernetes = "kubernetes"

// RunnerConfig is one [[runners]] entry.
type RunnerConfig struct {
	Name     string `toml:"name" help:"Name in logs, metrics and pod labels; register falls back on the host name."`
	URL      string `toml:"url" env:"CI_SERVER_URL" help:"Address of the GitLab instance. $VARIABLES of the process are expanded."`
	Token    string `toml:"token" env:"CI_SERVER_TOKEN" help:"Authentication token of the runner. $VARIABLES of the process are expanded."`
	Executor string `toml:"executor" help:"Must be kubernetes; other entries are skipped with a warning."`

	ID              int64             `toml:"id" flag:"-" help:"The runner's ID in GitLab, written by register."`
	TokenObtainedAt time.Time         `toml:"token_obtained_at" flag:"-" help:"When the token was issued, written by register and by rotation."`
	TokenExpiresAt  time.Time         `toml:"token_expires_at" flag:"-" help:"When the token expires; it is rotated before then."`
	Labels          map[string]string `toml:"labels" flag:"-" check:"runner-labels" help:"Labels reported to GitLab, over the global ones."`

	TLSCAFile   string `toml:"tls-ca-file" env:"CI_SERVER_TLS_CA_FILE" help:"CA certificates for GitLab; else certs/HOST.crt if it exists."`
	TLSCertFile string `toml:"tls-cert-file" env:"CI_SERVER_TLS_CERT_FILE" help:"Client certificate for GitLab; else certs/HOST.auth.crt."`
	TLSKeyFile  string `toml:"tls-key-file" env:"CI_SERVER_TLS_KEY_FILE" help:"Key of the client certificate; else certs/HOST.auth.key."`

	Limit               int  `toml:"limit" check:"any" help:"Most jobs at once for this runner; 0 is no limit."`
	OutputLimit         int  `toml:"output_limit" check:"any" help:"Largest job log, in KiB."`
	RequestConcurrency  int  `toml:"request_concurrency" check:"any" help:"Most job requests open at once."`
	StrictCheckInterval bool `toml:"strict_check_interval" help:"Wait for check_interval even after a request that brought a job."`

	UnhealthyRequestsLimit int            `toml:"unhealthy_requests_limit" help:"Refused job requests in a row after which the runner pauses its requests."`
	UnhealthyInterval      *time.Duration `toml:"unhealthy_interval" env:"-" help:"How long an unhealthy runner pauses its requests."`

	JobStatusFinalUpdateRetryLimit int `toml:"job_status_final_update_retry_limit" env:"RUNNER_job_status_final_update_retry_limit" help:"How long a job's result waits for GitLab: as long as this many waits, doubling from 1 s."`

	BuildsDir   string   `toml:"builds_dir" help:"Folder in the pod under which projects are checked out."`
	CacheDir    string   `toml:"cache_dir" help:"Folder in the pod for local cache archives."`
	CloneURL    string   `toml:"clone_url" env:"CLONE_URL" help:"Address to clone from, in place of GitLab's own."`
	Environment []string `toml:"environment" flag:"env" help:"NAME=value pairs added to every job."`
	Shell       string   `toml:"shell" help:"bash or sh; an entry with another shell is skipped with a warning."`

	PreGetSourcesScript  string `toml:"pre_get_sources_script" help:"Script run in the helper before the sources are fetched."`
	PostGetSourcesScript string `toml:"post_get_sources_script" help:"Script run in the helper after the sources are fetched."`
	PreBuildScript       string `toml:"pre_build_script" help:"Script run in the job's shell before its script."`
	PostBuildScript      string `toml:"post_build_script" help:"Script run in the job's shell after its script."`

	PrepareTimeout    time.Duration `toml:"prepare_timeout" help:"Limit on getting the pod ready; else the job's timeout."`
	GetSourcesTimeout time.Duration `toml:"get_sources_timeout" help:"Limit on fetching the sources; else the job's timeout."`

	DebugTraceDisabled    bool  `toml:"debug_trace_disabled" help:"Ignore CI_DEBUG_TRACE in jobs."`
	SafeDirectoryCheckout *bool `toml:"safe_directory_checkout" help:"Mark the project folder as a safe.directory for git."`
	CleanGitConfig        *bool `toml:"clean_git_config" help:"Remove git's config and hooks around a job; on unless GIT_STRATEGY is none."`

	AllowManagerIdentityForSecrets bool `toml:"allow_manager_identity_for_secrets" help:"Let any job that names no role read AWS Secrets Manager with the manager's own AWS identity."`

	FeatureFlags map[string]bool `toml:"feature_flags" env:"FEATURE_FLAGS" help:"Feature flags that jobs cannot change."`

	ProxyExec          bool   `toml:"proxy_exec"`
	UseSlotCgroups     bool   `toml:"use_slot_cgroups"`
	SlotCgroupTemplate string `toml:"slot_cgroup_template"`
	StepRunnerImage    string `toml:"step_runner_image" env:"STEP_RUNNER_IMAGE"`

	CustomBuildDir CustomBuildDir   `toml:"custom_build_dir"`
	Artifact       ArtifactConfig   `toml:"artifact" flag:"-"`
	Monitoring     MonitoringConfig `toml:"monitoring" flag:"-"`
	Cache          CacheConfig      `toml:"cache"`
	Kubernetes     KubernetesConfig `toml:"kubernetes"`
}

// CustomBuildDir says whether a job may choose its project folder.
type CustomBuildDir struct {
	Enabled *bool `toml:"enabled" help:"Let jobs set GIT_CLONE_PATH."`
}

// ArtifactConfig limits how long an artifact upload may take.
type ArtifactConfig struct {
	UploadTimeout         *time.Duration `toml:"upload_timeout" help:"Limit on one artifact upload."`
	ResponseHeaderTimeout *time.Duration `toml:"response_header_timeout" help:"Limit on GitLab's answer once an artifact is sent."`
}

// MonitoringConfig holds the thresholds behind the queue-time metric.
type MonitoringConfig struct {
	JobQueuingDurations []JobQueuingDuration `toml:"job_queuing_durations"`
}

// JobQueuingDuration is how long a job may queue in GitLab during some periods.
type JobQueuingDuration struct {
	Periods               []string      `toml:"periods" check:"period" help:"Cron periods in which the threshold holds."`
	Timezone              string        `toml:"timezone" check:"timezone" help:"Time zone of the periods; else the local one."`
	Threshold             time.Duration `toml:"threshold" help:"Longest acceptable time in GitLab's queue."`
	JobsRunningForProject string        `toml:"jobs_running_for_project" check:"regexp" help:"Pattern for the project's count of running jobs."`
}

// ShortToken returns the part of the token that may appear in logs, names and labels.
func (r *RunnerConfig) ShortToken() string { return ShortenToken(r.Token) }

// GetOutputLimit returns the largest job log in KiB.
func (r *RunnerConfig) GetOutputLimit() int { return positiveOr(r.OutputLimit, 4096) }

// OutputLimitBytes returns the largest job log in bytes.
func (r *RunnerConfig) OutputLimitBytes() int64 { return int64(r.GetOutputLimit()) << 10 }

// GetRequestConcurrency returns the cap on open job requests.
func (r *RunnerConfig) GetRequestConcurrency() int { return positiveOr(r.RequestConcurrency, 1) }

// GetUnhealthyRequestsLimit returns how many refusals in a row make the runner unhealthy.
func (r *RunnerConfig) GetUnhealthyRequestsLimit() int {
	return positiveOr(r.UnhealthyRequestsLimit, 3)
}

// GetUnhealthyInterval returns how long an unhealthy runner asks for no jobs.
func (r *RunnerConfig) GetUnhealthyInterval() time.Duration {
	return ptr.Deref(r.UnhealthyInterval, time.Hour)
}

// GetJobStatusFinalUpdateRetryLimit returns how often a job's result is offered to GitLab.
func (r *RunnerConfig) GetJobStatusFinalUpdateRetryLimit() int {
	return positiveOr(r.JobStatusFinalUpdateRetryLimit, 10)
}

// GetBuildsDir returns the folder under which projects are checked out.
func (r *RunnerConfig) GetBuildsDir() string { return cmp.Or(r.BuildsDir, "/builds") }

// GetCacheDir returns the folder for local cache archives.
func (r *RunnerConfig) GetCacheDir() string { return cmp.Or(r.CacheDir, "/cache") }

// GetShell returns the shell that scripts are written for.
func (r *RunnerConfig) GetShell() string { return cmp.Or(r.Shell, "bash") }

// GetSafeDirectoryCheckout reports whether git is told to trust the project folder.
func (r *RunnerConfig) GetSafeDirectoryCheckout() bool {
	return ptr.Deref(r.SafeDirectoryCheckout, true)
}

// GetEnabled reports whether jobs may set GIT_CLONE_PATH.
func (c CustomBuildDir) GetEnabled() bool { return ptr.Deref(c.Enabled, true) }

// GetUploadTimeout returns the limit on one artifact upload.
func (a ArtifactConfig) GetUploadTimeout() time.Duration {
	return ptr.Deref(a.UploadTimeout, time.Hour)
}

// GetResponseHeaderTimeout returns the limit on GitLab's answer to an upload.
func (a ArtifactConfig) GetResponseHeaderTimeout() time.Duration {
	return ptr.Deref(a.ResponseHeaderTimeout, 10*time.Minute)
}
