package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

func TestThePackagedBinaryRunsAJob(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("dpkg-deb"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("LEFT OUT:", err)
	}
	w := harness.New(t)
	run := func(program string, args ...string) string {
		output, err := host.Output(exec.CommandContext(w.Ctx, program, args...))
		require.NoError(t, err)
		return output
	}
	root := filepath.Join(w.Dir, "root")
	run("../../deploy/debian/build.sh", harness.Binary(), "amd64", "v1.2.0-3-gabc-dirty", "../../LICENSE", w.Dir)
	deb := filepath.Join(w.Dir, "gitlab-runner-kubernetes_1.2.0+3+gabc+dirty_amd64.deb")
	run("dpkg-deb", "--extract", deb, root)
	assert.FileExists(t, root+"/lib/systemd/system/gitlab-runner.service")

	runner := w.NewRunner()
	runner.Binary = root + "/usr/bin/gitlab-runner"
	runner.Configure(harness.Config{})
	runner.Start()
	job := w.Script("cat README.md")
	w.Finish(job, gitlab.Success)
	assert.Contains(t, job.Lines(), "hello from the repository")
}
