package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExampleFileLoads(t *testing.T) {
	loaded, err := Load("../../config.toml.example")
	require.NoError(t, err)
	assert.Empty(t, loaded.Warnings)

	require.Len(t, loaded.Config.Runners, 1)
	k := loaded.Config.Runners[0].Kubernetes
	assert.Equal(t, map[string]string{"karpenter.sh/do-not-disrupt": "true"}, k.RunningPodAnnotations)
	assert.True(t, k.Autoscaler.Enabled())
	assert.NotEmpty(t, k.Autoscaler.PausePodLabels)
	assert.NotNil(t, k.Reaper)
}
