// Package spec describes a job: what GitLab sent, and what follows from that and a runner's config.
// Nothing here changes while the job runs.
package spec

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Payload is a job as GitLab hands it out.
type Payload struct {
	ID            int64             `json:"id"`
	Token         string            `json:"token"`
	AllowGitFetch bool              `json:"allow_git_fetch"`
	Info          Info              `json:"job_info"`
	Git           Git               `json:"git_info"`
	RunnerInfo    RunnerInfo        `json:"runner_info"`
	Variables     Variables         `json:"variables"`
	Steps         []Step            `json:"steps"`
	Hooks         []Step            `json:"hooks"`
	Image         Image             `json:"image"`
	Services      []Image           `json:"services"`
	Artifacts     []Artifact        `json:"artifacts"`
	Caches        []Cache           `json:"cache"`
	Credentials   []Credential      `json:"credentials"`
	Dependencies  []Dependency      `json:"dependencies"`
	Features      Features          `json:"features"`
	Secrets       map[string]Secret `json:"secrets"`
	Policy        Policy            `json:"policy_options"`

	// Run is read only to refuse a job that needs it.
	Run any `json:"run"`
	// Inputs are decoded with the job, so that a fault in them fails it as a configuration error.
	Inputs []json.RawMessage `json:"inputs"`
}

// Info identifies a job and says how it queued.
type Info struct {
	Name            string  `json:"name"`
	Stage           string  `json:"stage"`
	PipelineID      int64   `json:"pipeline_id"`
	ProjectID       int64   `json:"project_id"`
	ProjectName     string  `json:"project_name"`
	ProjectFullPath string  `json:"project_full_path"`
	NamespaceID     int64   `json:"namespace_id"`
	RootNamespaceID int64   `json:"root_namespace_id"`
	QueuedSeconds   float64 `json:"time_in_queue_seconds"`
	QueueSize       int64   `json:"queue_size"`
	QueueDepth      int64   `json:"queue_depth"`
	ProjectJobs     string  `json:"project_jobs_running_on_instance_runners_count"`
}

// Git says what to check out. RepoURL holds the job's token.
type Git struct {
	RepoURL      string   `json:"repo_url"`
	Ref          string   `json:"ref"`
	RefType      string   `json:"ref_type"`
	SHA          string   `json:"sha"`
	BeforeSHA    string   `json:"before_sha"`
	ObjectFormat string   `json:"repo_object_format"`
	Depth        int      `json:"depth"`
	Refspecs     []string `json:"refspecs"`
	Protected    *bool    `json:"protected"`
}

// RunnerInfo holds the job's timeout, in seconds.
type RunnerInfo struct {
	Timeout int `json:"timeout"`
}

// Step is a named list of commands: a step or a hook.
type Step struct {
	Name   string   `json:"name"`
	Script []string `json:"script"`
}

// Image is the job's image or one of its services.
type Image struct {
	Name         string    `json:"name"`
	Alias        string    `json:"alias"`
	Entrypoint   []string  `json:"entrypoint"`
	Command      []string  `json:"command"`
	Variables    Variables `json:"variables"`
	PullPolicies []string  `json:"pull_policy"`
	Ports        []Port    `json:"ports"`

	// Options maps an executor's name to its options, such as "user" for "kubernetes".
	Options map[string]map[string]Scalar `json:"executor_opts"`
}

// Aliases splits Alias, which holds names between commas or spaces.
func (i Image) Aliases() []string {
	return strings.Fields(strings.ReplaceAll(i.Alias, ",", " "))
}

// Scalar is text that GitLab may also send as a number.
type Scalar string

// UnmarshalJSON takes a string's content, and any other value as it is written.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	switch {
	case string(data) == "null":
	case data[0] != '"':
		*s = Scalar(data)
	default:
		if err := json.Unmarshal(data, (*string)(s)); err != nil {
			return fmt.Errorf("reading an executor option: %w", err)
		}
	}
	return nil
}

// Port is a port that an image declares.
type Port struct {
	Number   int    `json:"number"`
	Protocol string `json:"protocol"`
	Name     string `json:"name"`
}

// When says after which results a cache is saved or an artifact uploaded. Empty means on_success.
type When string

// Fits reports whether w applies to a job that has, or has not, succeeded so far. As in upstream's runner,
// an unknown value, which only an input can give, applies to none.
func (w When) Fits(succeeded bool) bool {
	switch w {
	case "", "on_success":
		return succeeded
	case "on_failure":
		return !succeeded
	}
	return w == "always"
}

// Artifact is one upload: the archive or a report.
type Artifact struct {
	Name      string   `json:"name"`
	Paths     []string `json:"paths"`
	Exclude   []string `json:"exclude"`
	Untracked bool     `json:"untracked"`
	When      When     `json:"when"`
	ExpireIn  string   `json:"expire_in"`
	Type      string   `json:"artifact_type"`
	Format    string   `json:"artifact_format"`
}

// Cache is one cache entry of the job.
type Cache struct {
	Key          string   `json:"key"`
	FallbackKeys []string `json:"fallback_keys"`
	Paths        []string `json:"paths"`
	Untracked    bool     `json:"untracked"`
	Policy       string   `json:"policy"`
	When         When     `json:"when"`
}

// Credential is a login; those of type "registry" pull images.
type Credential struct {
	Type     string `json:"type"`
	URL      string `json:"url"`
	Username string `json:"username"`
	Password string `json:"password"`
}

// Dependency is an earlier job. Its File has no name when it left nothing to download.
type Dependency struct {
	ID    int64        `json:"id"`
	Name  string       `json:"name"`
	Token string       `json:"token"`
	File  ArtifactFile `json:"artifacts_file"`
}

// ArtifactFile is a dependency's archive.
type ArtifactFile struct {
	Filename string `json:"filename"`
	Size     int64  `json:"size"`
}

// Features says what this GitLab understands and asks for.
type Features struct {
	TraceSections     bool            `json:"trace_sections"`
	TokenMaskPrefixes []string        `json:"token_mask_prefixes"`
	FailureReasons    []FailureReason `json:"failure_reasons"`
}

// Secret maps "file" to a boolean, and its provider's name, such as "vault", to that provider's settings.
type Secret map[string]json.RawMessage

// Policy names the pipeline execution policy that made the job, if one did.
type Policy struct {
	IsPolicyJob bool   `json:"execution_policy_job"`
	Name        string `json:"policy_name"`
}

// TLS is the PEM text with which a job reaches GitLab. Each part may be empty.
type TLS struct {
	CAChain string `json:"ca_chain,omitempty"`
	Cert    string `json:"cert,omitempty"`
	Key     string `json:"key,omitempty"`
}
