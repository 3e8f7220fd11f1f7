package gitlab

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// predefinedVariables returns those of GitLab's variables that the runner reads, and those that hold the job's token.
func (j *Job) predefinedVariables(sha string, repository *url.URL) []Variable {
	project, server := j.spec.Project, j.server.URL
	id, group := strconv.FormatInt(j.ID, 10), strings.Split(project.Path, "/")[0]
	runner := cmp.Or(j.spec.Runner, &Runner{ID: 1}) // The payload is made before a runner picks the job.
	return append(plain(map[string]string{
		"CI": "true", "GITLAB_CI": "true", "CI_PIPELINE_ID": strconv.Itoa(PipelineID), "CI_RUNNER_ID": strconv.Itoa(runner.ID),
		"CI_JOB_ID": id, "CI_JOB_NAME": "test", "CI_JOB_STAGE": "test", "CI_JOB_URL": server + "/" + project.Path + "/-/jobs/" + id,
		"CI_PROJECT_ID": strconv.Itoa(project.ID), "CI_PROJECT_PATH": project.Path, "CI_PROJECT_URL": server + "/" + project.Path,
		"CI_PROJECT_NAME": path.Base(project.Path), "CI_PROJECT_NAMESPACE": path.Dir(project.Path),
		"CI_PROJECT_NAMESPACE_ID": strconv.Itoa(namespaceID), "CI_PROJECT_ROOT_NAMESPACE": group,
		"CI_COMMIT_SHA": sha, "CI_COMMIT_REF_NAME": "main", "CI_COMMIT_REF_SLUG": "main", "CI_COMMIT_REF_PROTECTED": "false",
		"CI_SERVER_URL": server, "CI_API_V4_URL": server + "/api/v4", "CI_SERVER_PROTOCOL": repository.Scheme,
		"CI_SERVER_HOST": repository.Hostname(), "CI_SERVER_PORT": repository.Port(), "CI_SERVER_FQDN": repository.Host,
		"CI_SERVER_SHELL_SSH_HOST": repository.Hostname(), "CI_SERVER_SHELL_SSH_PORT": "22",
		"CI_REGISTRY": Registry, "CI_REGISTRY_IMAGE": Registry + "/" + project.Path, "CI_REGISTRY_USER": jobUser,
		"CI_DEPENDENCY_PROXY_SERVER": repository.Host, "CI_DEPENDENCY_PROXY_USER": jobUser,
		"CI_DEPENDENCY_PROXY_GROUP_IMAGE_PREFIX": repository.Host + "/" + group + "/dependency_proxy/containers",
	}),
		Variable{Key: "CI_JOB_TOKEN", Value: j.Token, Masked: true},
		Variable{Key: "CI_REGISTRY_PASSWORD", Value: j.Token, Masked: true},
		Variable{Key: "CI_DEPENDENCY_PROXY_PASSWORD", Value: j.Token, Masked: true},
		Variable{Key: "CI_REPOSITORY_URL", Value: repository.String()},
	)
}

func plain(values map[string]string) []Variable {
	var variables []Variable
	for _, key := range slices.Sorted(maps.Keys(values)) {
		variables = append(variables, Variable{Key: key, Value: values[key], Public: true})
	}
	return variables
}
