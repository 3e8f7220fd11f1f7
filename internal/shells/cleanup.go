package shells

import (
	"path"
	"slices"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// cleanup leaves no secret of this job on a volume that outlives the pod, or in a pod that outlives the job.
func (s *script) cleanup() {
	if keepFor, _ := s.Job.KeepFor(); s.Scratch && keepFor == 0 {
		return
	}
	git := readGitSettings(s.Job)
	s.begin()
	s.text.WriteString(repositoryFunctions)
	if s.Job.Flag(featureflags.EnableJobCleanup) {
		s.cleanProject(git)
	}

	files := runnerFiles(s.Job)
	for _, variable := range s.Job.Env {
		if variable.File && isName(variable.Key) {
			files = append(files, s.Job.FilePath(variable.Key))
		}
	}
	gitDir := path.Join(s.Job.ProjectDir, ".git")
	if git.cleanConfig {
		files = append(files, path.Join(gitDir, "config"), path.Join(gitDir, "hooks"))
	}
	s.remove(files...)
	if git.cleanConfig {
		s.run("_runner_each_module", path.Join(gitDir, "modules"), "_runner_reset_config", git.objectFormat)
	}
}

// cleanProject takes back what the job did to its folder. A fault here must not keep the secrets in place.
func (s *script) cleanProject(git gitSettings) {
	switch git.strategy {
	case strategyNone:
		s.noticef("Skipping build directory cleanup step")
	case strategyClone, strategyEmpty:
		s.line("_runner_remove {} || :", s.Job.ProjectDir)
	case strategyFetch:
		s.trustProject()
		s.export("GIT_LFS_SKIP_SMUDGE", "1")
		s.line("if [ -d {}/.git ] && cd {}; then", s.Job.ProjectDir, s.Job.ProjectDir)
		commands := [][]string{{"git", "reset", "--hard"}}
		if len(git.cleanFlags) > 0 {
			commands = append(commands, slices.Concat([]string{"git", "clean"}, git.cleanFlags))
		}
		for _, command := range commands {
			s.code(words(command...) + " || :")
			if git.submodules.wanted() {
				s.code("git " + words(git.submodules.foreach(command...)...) + " || :")
			}
		}
		s.code("fi")
	}
}

// runnerFiles are what the scripts keep in the job's temporary folder, besides file variables.
func runnerFiles(job *spec.Job) []string {
	return []string{
		envFile(job), gitConfigFile(job), globalGitConfigFile(job, true), globalGitConfigFile(job, false),
		spareCacheDir(job),
	}
}

func (s *script) remove(paths ...string) {
	s.run(append([]string{"rm", "-rf"}, paths...)...)
}
