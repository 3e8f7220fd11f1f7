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
	// Inputs holds the values of the job's `inputs`: strings, numbers, booleans and slices.
	Inputs M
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
	// Each of its "secrets" gets the key "token" if its provider has a JWT.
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

const (
	// PipelineID is the pipeline of every job.
	PipelineID = 7
	// Registry is the container registry for which every job has a login. Nothing serves it.
	Registry = "registry.gitlab.invalid"

	namespaceID = 9
	jobUser     = "gitlab-ci-token"
)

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
	if len(spec.Inputs) > 0 {
		features = append(features, "job_inputs")
	}
	if secrets, _ := spec.Payload["secrets"].(M); len(secrets) > 0 {
		features = append(features, "vault_secrets")
	}
	return features
}

func (j *Job) buildPayload() M {
	spec, project := j.spec, j.spec.Project
	sha, timeout := project.Head(), int(spec.Timeout.Seconds())
	repository, _ := url.Parse(project.URL())
	repository.User = url.UserPassword(jobUser, j.Token)

	payload := M{
		"id": j.ID, "token": j.Token, "allow_git_fetch": true,
		"job_info": M{
			"id": j.ID, "name": "test", "stage": "test", "pipeline_id": PipelineID, "time_in_queue_seconds": 0.0,
			"project_id": project.ID, "project_name": path.Base(project.Path), "project_full_path": project.Path,
			"namespace_id": namespaceID, "root_namespace_id": namespaceID, "organization_id": 1, "user_id": 5, "scoped_user_id": nil,
			"instance_id": "example-instance", "instance_uuid": "00000000-0000-4000-8000-000000000001",
			"project_jobs_running_on_instance_runners_count": "0", "queue_size": 1, "queue_depth": 1,
		},
		"git_info": M{
			"repo_url": repository.String(), "ref": "main", "ref_type": "branch", "sha": sha, "depth": 20,
			"before_sha": strings.Repeat("0", len(sha)), "repo_object_format": "sha1", "protected": false,
			"refspecs": []string{"+" + sha + ":refs/pipelines/" + strconv.Itoa(PipelineID), "+refs/heads/main:refs/remotes/origin/main"},
		},
		"runner_info": M{"timeout": timeout, "runner_session_url": nil},
		"variables":   slices.Concat(j.predefinedVariables(sha, repository), plain(spec.Vars), spec.Variables),
		"inputs":      inputs(spec.Inputs), "steps": j.steps(timeout), "hooks": []M{}, "secrets": M{},
		"image": nil, "services": services(spec.Services), "artifacts": spec.Artifacts, "cache": append([]M{}, spec.Cache...),
		"credentials": j.credentials(repository.Host), "dependencies": j.dependencies(),
		"features": M{"trace_sections": true, "token_mask_prefixes": []string{"glpat-"}, "failure_reasons": failureReasons},
	}
	if spec.Image != "" {
		payload["image"] = image(M{"name": spec.Image})
	}
	payload = merge(payload, spec.Payload)
	payload["secrets"] = withTokens(payload["secrets"].(M))
	return payload
}

// credentials returns the logins for the container registry and for the dependency proxy, which GitLab itself serves.
func (j *Job) credentials(gitlabHost string) []M {
	var logins []M
	for _, address := range []string{Registry, gitlabHost} {
		logins = append(logins, M{"type": "registry", "url": address, "username": jobUser, "password": j.Token})
	}
	return logins
}

func inputs(values M) []M {
	list := []M{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		kind := "array"
		switch values[key].(type) {
		case string:
			kind = "string"
		case int, float64:
			kind = "number"
		case bool:
			kind = "boolean"
		}
		list = append(list, M{"key": key, "value": M{"type": kind, "content": values[key]}})
	}
	return list
}

// image adds the keys that GitLab sends for an image even if they have no value.
func image(given M) M {
	return merge(M{"entrypoint": nil, "ports": []M{}, "executor_opts": M{}, "pull_policy": nil}, given)
}

func services(given []M) []M {
	list := []M{}
	for _, service := range given {
		list = append(list, merge(image(M{"alias": nil, "command": nil, "variables": nil}), service))
	}
	return list
}

// withTokens returns secrets as GitLab sends them for a job that names its ID tokens: the reference that
// a provider has as its JWT is also beside it, under "token".
func withTokens(secrets M) M {
	result := M{}
	for name, given := range secrets {
		secret := maps.Clone(given.(M))
		for _, provider := range given.(M) {
			jwt, _ := cmp.Or(dig(provider, "server", "jwt"), dig(provider, "server", "auth", "data", "jwt")).(string)
			if strings.HasPrefix(jwt, "$") {
				secret = merge(M{"token": jwt}, secret)
			}
		}
		result[name] = secret
	}
	return result
}

// dig returns what is at a path of keys in nested objects, or nil.
func dig(value any, keys ...string) any {
	for _, key := range keys {
		object, _ := value.(M)
		value = object[key]
	}
	return value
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
