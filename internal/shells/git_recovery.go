package shells

import _ "embed"

//go:embed git_recovery.sh
var recoveryFunctions string

// updateOrClone runs update, and runs it again in an empty folder if Git fails on a checkout that was kept.
// It leaves the shell in the project's folder. The user's hooks are outside it, and so run once.
func (s sources) updateOrClone() {
	if s.git.strategy == strategyClone {
		s.update()
		return
	}
	dir := s.Job.ProjectDir
	s.text.WriteString(recoveryFunctions)
	s.code("_runner_update() {")
	s.update()
	s.code("}")

	s.line("if [ ! -e {}/.git ] && [ ! -L {}/.git ]; then", dir, dir)
	s.code("_runner_update")
	s.code("else")
	s.code("_runner_try _runner_update")
	s.code(`if [ "$_runner_status" = 0 ]; then`)
	s.run("cd", dir)
	s.code(`elif [ "$_runner_blamed" = remote ]; then`)
	s.code(`exit "$_runner_status"`)
	s.code("else")
	s.warnf("Git cannot update the checkout that was kept. Removing it and cloning afresh...")
	s.code("cd /") // A hook may have left the shell inside the folder.
	// The folder itself cannot go if it is a mount point.
	s.line(`_runner_remove {} || [ -z "$(ls -A {})" ]`, dir, dir)
	s.code("_runner_update")
	s.code("fi; fi")
}
