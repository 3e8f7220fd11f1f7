package shells

import (
	"path"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
)

// The build container may run under any UID, and must be able to change what the helper made. Either
// the helper makes files that anyone can write, or it hands them over at the end of a stage.
func (s *script) handsOver() bool { return s.Job.Flag(featureflags.DisableUmaskForKubernetesExecutor) }

// handOver gives the project's folders to the build container's user, who owns the file that the pod
// names in RUNNER_BUILD_OWNER_FILE.
func (s *script) handOver() {
	if !s.handsOver() {
		return
	}
	own := words(s.Job.ProjectDir, s.Job.TempDir())
	var parents []string
	for dir := path.Dir(s.Job.ProjectDir); strings.HasPrefix(dir, s.Job.BuildsDir+"/"); dir = path.Dir(dir) {
		parents = append(parents, dir)
	}
	s.code(`if [ -O "$RUNNER_BUILD_OWNER_FILE" ]; then :`)
	s.code(`elif _runner_owner=$(stat -c %u:%g "$RUNNER_BUILD_OWNER_FILE") && chown -hR "$_runner_owner" ` + own + " 2>/dev/null; then")
	s.code(`chown -h "$_runner_owner" ` + words(append(parents, s.Job.ProjectDir)...) + " || :")
	s.code("else")
	s.warnf("The helper cannot give the job's files to the build container's user, and makes them writable by anyone.")
	s.code("chmod -R a+rwX " + own + " 2>/dev/null || :")
	s.code("fi")
}
