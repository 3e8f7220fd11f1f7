package gitlab

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A JobSpec is a job as its author writes it. Only Script is needed.
type JobSpec struct {
	// Script and After are `script` and `after_script`. A line "@NAME" calls the gate NAME, which
	// notes the time (Job.Reached) and blocks if the name is in Hold, until Job.Release.
	Script, After []string
	Hold          []string
	// Image is left out of the payload when empty, so that the runner's default applies.
	Image string
	// Vars holds plain variables. Variables follows them, for those with options.
	Vars      map[string]string
	Variables []Variable
	// Timeout defaults to ten minutes.
	Timeout time.Duration
	// Services, Artifacts and Cache are the payload's lists of those names.
	Services, Artifacts, Cache []M
	// Needs holds finished jobs whose artifacts this one downloads.
	Needs []*Job
	// Project defaults to DefaultProject. The job runs on the head of its branch main.
	Project *Project
	// Runner reserves the job for one runner.
	Runner *Runner
	// Payload is merged over the payload, object by object; anything else replaces what is there.
	Payload M
}

// A Variable is a CI/CD variable as the payload carries it.
type Variable struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Public bool   `json:"public"`
	File   bool   `json:"file"`
	Masked bool   `json:"masked"`
	Raw    bool   `json:"raw"`
}

// PipelineID is the pipeline of every job.
const PipelineID = 7

var failureReasons = []string{
	"unknown_failure", "script_failure", "api_failure", "stuck_or_timeout_failure", "runner_system_failure",
	"job_execution_timeout", "runner_configuration_error", "runner_external_dependency_failure", "runner_interrupted",
}

func (spec JobSpec) requiredFeatures() []string {
	var features []string
	for _, artifact := range spec.Artifacts {
		if kind, set := artifact["artifact_type"]; set && kind != "archive" {
			features = append(features, "upload_multiple_artifacts")
		}
		if artifact["exclude"] != nil {
			features = append(features, "artifacts_exclude")
		}
	}
	if slices.ContainsFunc(spec.Cache, func(cache M) bool { return cache["fallback_keys"] != nil }) {
		features = append(features, "fallback_cache_keys")
	}
	return features
}

func (j *Job) buildPayload() M {
	spec, project := j.spec, j.spec.Project
	sha, timeout := project.Head(), int(spec.Timeout.Seconds())
	repository, _ := url.Parse(project.URL())
	repository.User = url.UserPassword("gitlab-ci-token", j.Token)

	payload := M{
		"id": j.ID, "token": j.Token, "allow_git_fetch": true,
		"job_info": M{
			"id": j.ID, "name": "test", "stage": "test", "pipeline_id": PipelineID, "time_in_queue_seconds": 0.0,
			"project_id": project.ID, "project_name": path.Base(project.Path), "project_full_path": project.Path,
			"project_jobs_running_on_instance_runners_count": "0",
		},
		"git_info": M{
			"repo_url": repository.String(), "ref": "main", "ref_type": "branch", "sha": sha, "depth": 20,
			"before_sha": strings.Repeat("0", len(sha)), "repo_object_format": "sha1",
			"refspecs": []string{"+" + sha + ":refs/pipelines/" + strconv.Itoa(PipelineID), "+refs/heads/main:refs/remotes/origin/main"},
		},
		"runner_info": M{"timeout": timeout, "runner_session_url": nil},
		"variables":   slices.Concat(j.predefinedVariables(sha, repository), plain(spec.Vars), spec.Variables),
		"steps":       j.steps(timeout),
		"image":       nil, "services": spec.Services, "artifacts": spec.Artifacts, "cache": spec.Cache,
		"credentials": []M{}, "dependencies": j.dependencies(),
		"features": M{"trace_sections": true, "token_mask_prefixes": []string{"glpat-"}, "failure_reasons": failureReasons},
	}
	if spec.Image != "" {
		payload["image"] = M{"name": spec.Image}
	}
	return merge(payload, spec.Payload)
}

func (j *Job) predefinedVariables(sha string, repository *url.URL) []Variable {
	project, server := j.spec.Project, j.server.URL
	id := strconv.FormatInt(j.ID, 10)
	return append(plain(map[string]string{
		"CI": "true", "GITLAB_CI": "true", "CI_PIPELINE_ID": strconv.Itoa(PipelineID),
		"CI_JOB_ID": id, "CI_JOB_NAME": "test", "CI_JOB_STAGE": "test", "CI_JOB_URL": server + "/" + project.Path + "/-/jobs/" + id,
		"CI_PROJECT_ID": strconv.Itoa(project.ID), "CI_PROJECT_PATH": project.Path, "CI_PROJECT_URL": server + "/" + project.Path,
		"CI_PROJECT_NAME": path.Base(project.Path), "CI_PROJECT_NAMESPACE": path.Dir(project.Path),
		"CI_PROJECT_ROOT_NAMESPACE": strings.Split(project.Path, "/")[0],
		"CI_COMMIT_SHA":             sha, "CI_COMMIT_REF_NAME": "main", "CI_COMMIT_REF_SLUG": "main", "CI_COMMIT_REF_PROTECTED": "false",
		"CI_SERVER_URL": server, "CI_API_V4_URL": server + "/api/v4", "CI_SERVER_PROTOCOL": repository.Scheme,
		"CI_SERVER_HOST": repository.Hostname(), "CI_SERVER_PORT": repository.Port(), "CI_SERVER_FQDN": repository.Host,
	}), Variable{Key: "CI_JOB_TOKEN", Value: j.Token, Masked: true}, Variable{Key: "CI_REPOSITORY_URL", Value: repository.String()})
}

func plain(values map[string]string) []Variable {
	var variables []Variable
	for _, key := range slices.Sorted(maps.Keys(values)) {
		variables = append(variables, Variable{Key: key, Value: values[key], Public: true})
	}
	return variables
}

func (j *Job) steps(timeout int) []M {
	steps := []M{{"name": "script", "script": j.withGates(j.spec.Script), "timeout": timeout, "when": "on_success", "allow_failure": false}}
	if len(j.spec.After) > 0 {
		steps = append(steps, M{"name": "after_script", "script": j.withGates(j.spec.After), "timeout": timeout, "when": "always", "allow_failure": true})
	}
	return steps
}

func (j *Job) withGates(script []string) []string {
	lines := slices.Clone(script)
	for i, line := range lines {
		if name, isGate := strings.CutPrefix(line, "@"); isGate {
			lines[i] = j.GateCommand(name)
		}
	}
	return lines
}

func (j *Job) dependencies() []M {
	dependencies := []M{}
	for _, need := range j.spec.Needs {
		// GitLab hands out the running job's token: that of the finished job no longer works.
		dependency := M{"id": need.ID, "name": "build", "token": j.Token}
		if archive := need.Artifact("archive"); archive != nil {
			dependency["artifacts_file"] = M{"filename": cmp.Or(archive.Name, "artifacts.zip"), "size": archive.Size}
		}
		dependencies = append(dependencies, dependency)
	}
	return dependencies
}

func merge(base, over M) M {
	for key, value := range over {
		below, isObject := base[key].(M)
		if above, alsoObject := value.(M); isObject && alsoObject {
			value = merge(below, above)
		}
		base[key] = value
	}
	return base
}
