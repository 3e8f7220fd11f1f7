package managerpod

import (
	"encoding/json"
	"maps"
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

// changes returns the merge patch of annotations that takes a pod from current to having wanted
// and nothing else of ours. It is empty if the pod is there already.
func changes(current, wanted map[string]string) (map[string]*string, error) {
	var last undo
	if json.Unmarshal([]byte(current[annotationUndo]), &last) != nil || last.Format != undoFormat {
		last = undo{}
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
