package spec

import (
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

const defaultTimeout = 2 * time.Hour

// Assignment is a payload with what the manager knew when it took the job. It is saved in the cluster,
// so its JSON form is part of the job record's format.
type Assignment struct {
	Payload             *Payload  `json:"payload"`
	Received            time.Time `json:"received"`
	CorrelationID       string    `json:"correlation_id,omitempty"`
	TLS                 TLS       `json:"tls"`
	ConcurrentID        int       `json:"concurrent_id"`
	ProjectConcurrentID int       `json:"project_concurrent_id"`

	// Resolved holds the job's secrets, once they have been fetched.
	Resolved Variables `json:"resolved,omitempty"`
	// Settings is set once the job has been resolved against a config.
	Settings *Settings `json:"settings,omitempty"`
	// Session is what the request for the job announced, or nil. It is not saved: no other manager can serve it.
	Session *Session `json:"-"`
}

// Session tells GitLab how to reach a job's web terminal.
type Session struct {
	URL string `json:"url"`
	// Certificate is in PEM, and is the only one that GitLab trusts there.
	Certificate   string `json:"certificate"`
	Authorization string `json:"authorization"`
}

// Job is an assignment resolved against a runner's config.
type Job struct {
	// Payload has the job's inputs filled in. The Assignment keeps the one that GitLab sent.
	*Payload

	Assignment Assignment
	Runner     *common.RunnerConfig

	// Env holds every variable that a stage exports, expanded, one entry for each key. The payload's own
	// list stays in Variables. CI_JOB_STATUS is "running" here.
	Env Variables

	BuildsDir  string
	ProjectDir string
	CacheDir   string // the runner's cache_dir, without the project's path

	values map[string]string
	masks  []string
}

// NewJob resolves an assignment. Its errors are Failures.
func NewJob(a Assignment, runner *common.RunnerConfig) (*Job, error) {
	settings := a.SettingsUnder(runner)
	j := &Job{Payload: a.Payload, Assignment: a, Runner: settings.over(runner)}
	j.Assignment.Settings = &settings
	if j.Flag(featureflags.EnableJobInputsInterpolation) {
		payload, err := a.Payload.interpolated()
		if err != nil {
			return nil, err
		}
		j.Payload = payload
	}
	j.BuildsDir, j.CacheDir, j.ProjectDir = path.Join("/", settings.BuildsDir), path.Join("/", settings.CacheDir), settings.ProjectDir
	if j.ProjectDir == "" {
		// A job that has been saved was allowed its folder then.
		if err := j.setProjectDir(a.Settings != nil || runner.CustomBuildDir.GetEnabled()); err != nil {
			return nil, err
		}
		settings.ProjectDir = j.ProjectDir
	}
	if err := j.setEnv(j.unexpanded()); err != nil {
		return nil, err
	}
	return j, nil
}

// Flag reports whether the feature flag is on for this job.
func (j *Job) Flag(name string) bool { return j.Assignment.Settings.Flag(name) }

// Timeout is how long the job may take.
func (p *Payload) Timeout() time.Duration {
	if p.RunnerInfo.Timeout <= 0 {
		return defaultTimeout
	}
	return time.Duration(p.RunnerInfo.Timeout) * time.Second
}

// TempDir holds the job's file variables and other files that must not be in the checkout.
func (j *Job) TempDir() string { return j.ProjectDir + ".tmp" }

// FilePath is where the content of the file variable key is written.
func (j *Job) FilePath(key string) string { return path.Join(j.TempDir(), key) }

// Get returns what a stage sees in the variable key: for a file variable, the path.
func (j *Job) Get(key string) string { return j.values[key] }

// Expand replaces $NAME and ${NAME} in text with what a stage sees in those variables.
func (j *Job) Expand(text string) string { return expand(text, j.Get) }

// Masks returns the values that must not show in the job's log.
func (j *Job) Masks() []string { return j.masks }

// DebugTrace reports whether the job asks for, and may have, its scripts traced.
func (j *Job) DebugTrace() bool {
	return j.Env.Bool("CI_DEBUG_TRACE", false) && !j.Runner.DebugTraceDisabled
}

// RepoURL is the repository's address without credentials, or nil if the payload's does not parse.
func (p *Payload) RepoURL() *url.URL {
	address, err := url.Parse(p.Git.RepoURL)
	if err != nil {
		return nil
	}
	address.User = nil
	return address
}

// ProjectURL is the project's page, or "" if the repository's address does not parse.
func (p *Payload) ProjectURL() string {
	repo := p.RepoURL()
	if repo == nil {
		return ""
	}
	page := url.URL{Scheme: repo.Scheme, Host: repo.Host, Path: strings.TrimSuffix(repo.Path, ".git")}
	return page.String()
}

// JobURL is the job's page, or "" if the project has none.
func (p *Payload) JobURL() string {
	project := p.ProjectURL()
	if project == "" {
		return ""
	}
	return project + "/-/jobs/" + strconv.FormatInt(p.ID, 10)
}

// unexpanded lists the job's variables from the weakest to the strongest.
func (j *Job) unexpanded() Variables {
	var list Variables
	add := func(key, value string) {
		list = append(list, Variable{Key: key, Value: value, Public: true, Raw: true})
	}
	addFile := func(key, content string) {
		if content != "" {
			list = append(list, Variable{Key: key, Value: content, File: true, Raw: true})
		}
	}

	for _, flag := range featureflags.GetAll() {
		add(flag.Name, strconv.FormatBool(j.Flag(flag.Name)))
	}
	if j.Image.Name != "" {
		list = append(list, Variable{Key: "CI_JOB_IMAGE", Value: j.Image.Name, Public: true})
	}
	add("CI_RUNNER_SHORT_TOKEN", j.Runner.ShortToken())
	list = append(list, ParseEnvironment(j.Runner.Environment)...)
	add("CI_BUILDS_DIR", j.BuildsDir)
	add("CI_PROJECT_DIR", j.ProjectDir)
	add("CI_CONCURRENT_ID", strconv.Itoa(j.Assignment.ConcurrentID))
	add("CI_CONCURRENT_PROJECT_ID", strconv.Itoa(j.Assignment.ProjectConcurrentID))
	add("CI_SERVER", "yes")
	add("CI_JOB_STATUS", "running")
	add("CI_JOB_TIMEOUT", strconv.Itoa(int(j.Timeout().Seconds())))
	addFile("CI_SERVER_TLS_CA_FILE", j.Assignment.TLS.CAChain)
	addFile("CI_SERVER_TLS_CERT_FILE", j.Assignment.TLS.Cert)
	addFile("CI_SERVER_TLS_KEY_FILE", j.Assignment.TLS.Key)
	list = append(list, j.Variables...)
	add("CI_DISPOSABLE_ENVIRONMENT", "true")
	add("CI_RUNNER_VERSION", version.UpstreamVersion)
	add("CI_RUNNER_REVISION", version.UpstreamRevision)
	add("CI_RUNNER_EXECUTABLE_ARCH", version.Platform)
	list = append(list, j.Assignment.Resolved...)
	add("RUNNER_TEMP_PROJECT_DIR", j.TempDir())
	return list
}
