package spec

import (
	"slices"
	"strings"
)

// These variables hold credentials whether or not anyone has marked them so.
const (
	dockerAuthVariable  = "DOCKER_AUTH_CONFIG"
	BearerTokenVariable = "KUBERNETES_BEARER_TOKEN"
)

// HiddenValues returns the values that whoever may read pods must not see: the job's credentials, and its masked
// values both as GitLab sent them and as they expand. None is empty or has space around it.
func (j *Job) HiddenValues() []string {
	credentials := map[string]string{}
	for _, variable := range j.Env {
		if variable.Key == dockerAuthVariable || variable.Key == BearerTokenVariable {
			credentials[variable.Key] = variable.Value
		}
	}
	values := slices.Concat(j.masks, []string{j.Token, credentials[dockerAuthVariable], credentials[BearerTokenVariable]})
	variables := slices.Clone(j.Variables)
	for _, service := range j.Services {
		variables = append(variables, service.Variables...)
	}
	for _, variable := range variables {
		if variable.Masked {
			values = append(values, variable.Value)
		}
	}
	for i, value := range values {
		values[i] = strings.TrimSpace(value)
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}
