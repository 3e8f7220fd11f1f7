package managerpod

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// annotationUndo lives on the pod while any annotation of ours does, so that a manager that
// starts there after a crash can take them off, whatever its config says by then.
const annotationUndo = "manager.runner.gitlab.com/running-annotations"

const undoFormat = 1

// undo has each key that we set, with the value it had before or nil.
type undo struct {
	Format int                `json:"format"`
	Before map[string]*string `json:"before"`
}

func readUndo(annotations map[string]string) undo {
	var u undo
	err := json.Unmarshal([]byte(annotations[annotationUndo]), &u)
	if err != nil || u.Format != undoFormat || u.Before == nil {
		return undo{Before: map[string]*string{}}
	}
	return u
}

// unrecordedKeys returns the keys that the pod has at a configured value, though no record says that we set
// them. They count as ours, because restoring such a value would pin an idle manager's node for good.
func unrecordedKeys(current map[string]string, configured []map[string]string) []string {
	recorded := readUndo(current).Before
	return slices.DeleteFunc(slices.Sorted(maps.Keys(current)), func(key string) bool {
		_, ours := recorded[key]
		return ours || podspec.IsReserved(key) || !slices.ContainsFunc(configured, func(table map[string]string) bool {
			value, ok := table[key]
			return ok && value == current[key]
		})
	})
}

// annotationPatch returns the merge patch that sets wanted and undoes our other annotations. It is
// empty if current needs no change.
func annotationPatch(current, wanted map[string]string, unrecorded []string) (map[string]*string, error) {
	last := readUndo(current)
	for _, key := range unrecorded {
		last.Before[key] = nil
	}
	patch := map[string]*string{annotationUndo: nil}
	maps.Copy(patch, last.Before)

	next := undo{Format: undoFormat, Before: map[string]*string{}}
	for key, value := range wanted {
		before, ours := last.Before[key]
		if old, ok := current[key]; ok && !ours {
			before = &old
		}
		next.Before[key], patch[key] = before, &value
	}
	if len(wanted) > 0 {
		text, err := json.Marshal(next)
		if err != nil {
			return nil, err
		}
		patch[annotationUndo] = new(string(text))
	}

	maps.DeleteFunc(patch, func(key string, value *string) bool {
		old, ok := current[key]
		return value == nil && !ok || value != nil && ok && *value == old
	})
	return patch, nil
}
