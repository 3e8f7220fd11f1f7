package store

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestIndexLabels(t *testing.T) {
	type labels = map[string]string
	for name, tc := range map[string]struct{ configured, want labels }{
		"has none by default":                   {nil, labels{}},
		"keeps a fixed value as a pod has it":   {labels{"team": "build tools"}, labels{"team": "build_tools"}},
		"keeps only the key of a job's value":   {labels{"a": "$CI_PROJECT_ID", "b": "of-${USER}"}, labels{"a": "shared", "b": "shared"}},
		"cannot make the index pass for record": {labels{labelRunner: "0123"}, labels{}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, IndexLabels(&common.KubernetesConfig{PodLabels: tc.configured}))
		})
	}
}
