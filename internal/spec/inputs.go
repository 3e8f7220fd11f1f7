package spec

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/gitlabrunner/gitlab-runner/internal/moa"
)

// maxInputsBytes bounds a job's inputs as JSON. Decoded, they may take tens of times as much.
const maxInputsBytes = 1 << 20

// input is one entry of a payload's inputs.
type input struct {
	Key   string `json:"key"`
	Value struct {
		Type      string `json:"type"`
		Content   any    `json:"content"`
		Sensitive bool   `json:"sensitive"`
	} `json:"value"`
}

// inputValues returns what expressions see as job.inputs. The content of a sensitive input is not in it,
// and no error quotes any content.
func inputValues(entries []json.RawMessage) (map[string]any, error) {
	// The size is measured in the form that the job's record has, so that it is the same after a takeover.
	data, err := json.Marshal(entries)
	if len(data) > maxInputsBytes {
		return nil, fmt.Errorf("they are larger than the limit of %d MiB in all", maxInputsBytes>>20)
	}
	var inputs []input
	if err != nil || json.Unmarshal(data, &inputs) != nil {
		return nil, errors.New("they are not a list of keys with typed values, or a number in them is too large")
	}
	values := make(map[string]any, len(inputs))
	for _, in := range inputs {
		_, repeated := values[in.Key]
		switch found := inputType(in.Value.Content); {
		case in.Key == "":
			return nil, errors.New("an input has no key")
		case in.Value.Content == nil:
			return nil, fmt.Errorf("input %.80q has no value", in.Key)
		case found != in.Value.Type:
			return nil, fmt.Errorf("input %.80q has the type %.20q, but its value has the type %q", in.Key, in.Value.Type, found)
		case repeated: // As in upstream's runner, the first counts.
		case in.Value.Sensitive:
			values[in.Key] = moa.Sensitive{}
		default:
			values[in.Key] = in.Value.Content
		}
	}
	return values, nil
}

// inputType returns the payload's name for the type of content.
func inputType(content any) string {
	switch content.(type) {
	case string:
		return "string"
	case float64:
		return "number"
	case bool:
		return "boolean"
	case []any:
		return "array"
	case map[string]any:
		return "struct"
	}
	return "null"
}
