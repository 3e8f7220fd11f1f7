package spec

import "strings"

// Limits on a job's variables, after expansion.
const (
	// maxEntryBytes is what Linux takes for one KEY=value of a program's environment, its NUL included.
	maxEntryBytes = 128 << 10
	// maxFileBytes bounds a file variable, whose content is in no environment.
	maxFileBytes = 8 << 20
	// maxExportedBytes is what Linux takes for a whole environment, with the usual stack limit.
	maxExportedBytes = 2 << 20
	maxEnvBytes      = 16 << 20
	maxVariables     = 20_000
)

// setEnv expands each variable once, against the unexpanded list.
func (j *Job) setEnv(list Variables) error {
	if len(list) > maxVariables {
		return Fail(ConfigurationError, "the job has %d variables; the limit is %d", len(list), maxVariables)
	}
	source := j.visible(list)
	total := 0
	for i := range list {
		variable := &list[i]
		limit := maxEntryBytes - len(variable.Key) - len("=\x00")
		if variable.File {
			limit = maxFileBytes
		}
		if !variable.Raw && !expandWithin(variable, source, limit) || len(variable.Value) > limit {
			return Fail(ConfigurationError, "variable %s is too large: the limit is %d KiB, or %d MiB for a file variable",
				variable.Key, maxEntryBytes>>10, maxFileBytes>>20)
		}
		total += len(variable.Value)
		if total > maxEnvBytes {
			return Fail(ConfigurationError, "the job's variables pass the limit of %d MiB in all, at %s", maxEnvBytes>>20, variable.Key)
		}
		if variable.Masked {
			j.masks = append(j.masks, variable.Value)
		}
	}
	j.Env = list.Distinct()
	j.values = make(map[string]string, len(j.Env))
	exported, largest := 0, ""
	for key, variable := range j.visible(j.Env) {
		j.values[key] = variable.Value
		exported += len(key) + len(variable.Value)
		if len(variable.Value) > len(j.values[largest]) {
			largest = key
		}
	}
	if exported > maxExportedBytes {
		return Fail(ConfigurationError, "the job's variables pass the %d MiB that a program's environment holds; make the largest, such as %s, file variables",
			maxExportedBytes>>20, largest)
	}
	return nil
}

// visible indexes list by key, with a file variable's path in place of its content.
func (j *Job) visible(list Variables) map[string]Variable {
	index := make(map[string]Variable, len(list))
	for _, variable := range list {
		if variable.File {
			variable.Value = j.FilePath(variable.Key)
		}
		index[variable.Key] = variable
	}
	return index
}

// expandWithin expands variable in place, and reports false once its references pass limit, so that a
// few of them cannot ask for gigabytes. A variable that takes in a masked value stops being public.
func expandWithin(variable *Variable, source map[string]Variable, limit int) bool {
	if !strings.Contains(variable.Value, "$") {
		return true
	}
	variable.Value = expand(variable.Value, func(key string) string {
		from := source[key]
		limit -= len(from.Value)
		if limit < 0 {
			return ""
		}
		if from.Masked && !from.File {
			variable.Public = false
		}
		return from.Value
	})
	return limit >= 0
}
