package podspec

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func TestEveryFormOfShellRunsTheDriver(t *testing.T) {
	script := filepath.Join(t.TempDir(), "entry.sh")
	require.NoError(t, os.WriteFile(script, []byte(`exec "$@"`), 0o600))
	for _, entrypoint := range [][]string{
		{"sh", "-c"}, {"sh", "-ec"}, {"sh", "-ce"}, {"/bin/bash", "--noprofile", "-lc"}, {"bash", "-c", "-e"}, {"bash", "-c", "--"},
		{"/bin/bash"}, {"bash", "--norc"}, {"sh", "-e", "--"}, {"env", "A=b", "bash"}, {"bash", "-euo", "pipefail"}, {"bash", "-o", "noclobber"},
		{"sh", script}, {"sh", "-c", `exec "$@"`}, {"sh", "-c", `exec "$@"`, "--"}, {"sh", "-c", `exec "$0" "$@"`}, {"env"},
	} {
		t.Run(strings.ReplaceAll(strings.Join(entrypoint, " "), script, "FILE"), func(t *testing.T) {
			command, args := entrypointCommand(entrypoint, []string{"printf", "%s|", "it's", "two\nlines `id` $HOME"})
			out, err := exec.CommandContext(t.Context(), command[0], append(command[1:], args...)...).Output()
			require.NoError(t, err)
			assert.Equal(t, "it's|two\nlines `id` $HOME|", string(out))
		})
	}
}

func TestAnEntrypointThatCannotRunTheDriverIsLeftOut(t *testing.T) {
	plan := planFor(t, "", image(spec.Image{Name: "a", Entrypoint: []string{"sh", "-c", "sleep infinity"}}), public("FF_KUBERNETES_HONOR_ENTRYPOINT=true"))

	assert.Empty(t, plan.Pod.Spec.Containers[0].Command)
	assert.Equal(t, buildCommand(plan), plan.Pod.Spec.Containers[0].Args)
	require.Len(t, plan.Warnings, 1)
	assert.Contains(t, plan.Warnings[0], "Ignoring image:entrypoint")
}

// buildCommand is the driver's command as a pod's spec has it.
func buildCommand(plan *Plan) []string {
	return each(driver.Layout(plan.Layout).BuildCommand(new(common.RunnerConfig).OutputLimitBytes()), literal)
}
