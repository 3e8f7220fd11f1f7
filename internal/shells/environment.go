package shells

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// guardedNames are variables that bash or dash may refuse to set.
var guardedNames = []string{"BASHOPTS", "BASH_VERSINFO", "EUID", "OPTIND", "PPID", "SHELLOPTS", "UID"}

// envFile is where GITLAB_ENV points.
func envFile(job *spec.Job) string { return path.Join(job.TempDir(), "gitlab_runner_env") }

// createEnvFile makes that file while the helper's umask holds, so that any user can add to it.
func (s *script) createEnvFile() {
	s.ensureDir(s.Job.TempDir())
	s.line("[ -e {} ] || : >{}", envFile(s.Job), envFile(s.Job))
}

// Warnings returns what the job's log should say of variables that no script exports.
func Warnings(job *spec.Job) (warnings []string) {
	for _, v := range job.Env {
		if !isName(v.Key) {
			warnings = append(warnings, fmt.Sprintf(
				"The variable %q is not exported: a shell takes only letters, digits and _ in a name, and no digit first.", v.Key))
		}
	}
	return warnings
}

// enterProject starts a stage of the helper that works on the project's files, with the job's variables.
func (s *script) enterProject() {
	s.begin()
	s.environment()
	// Uploads also follow a get_sources that failed before it made the folder.
	s.ensureDir(s.Job.ProjectDir)
	s.run("cd", s.Job.ProjectDir)
}

// environment exports the job's variables, then what earlier stages left in GITLAB_ENV.
func (s *script) environment() {
	inHelper := !InBuildContainer(s.stage)
	s.ensureDir(s.Job.TempDir())
	if inHelper {
		s.code("_runner_path=$PATH")
	}
	for _, variable := range s.Job.Env {
		s.variable(variable)
	}
	s.export("GITLAB_ENV", envFile(s.Job))
	s.code(`_runner_load_env "$GITLAB_ENV"`)
	if inHelper {
		// A job's PATH is written for its own image, and need not lead to the helper's programs.
		s.code(`[ "$PATH" = "$_runner_path" ] || PATH=$PATH:$_runner_path`)
	}
	s.trustProject()
	s.globalGitConfig()
}

func (s *script) variable(v spec.Variable) {
	switch {
	case !isName(v.Key): // Warnings names it.
	case v.File:
		s.writeFile(s.Job.FilePath(v.Key), v.Value)
		s.export(v.Key, s.Job.FilePath(v.Key))
	case v.Key == "CI_JOB_STATUS":
		s.export(v.Key, cmp.Or(s.Status, v.Value))
	case s.traced && s.holdsSecret(v.Value):
		// A trace quotes values anew, after which a mask may no longer match.
		s.untraced(func() {
			s.export(v.Key, v.Value)
			s.println("+ export " + v.Key + "=[MASKED]")
		})
	default:
		s.export(v.Key, v.Value)
	}
}

// holdsSecret reports whether value has a masked value in it that quoting would change.
func (s *script) holdsSecret(value string) bool {
	if !strings.ContainsFunc(value, isEscapedInTrace) {
		return false
	}
	return slices.ContainsFunc(s.Job.Masks(), func(secret string) bool {
		return secret != "" && strings.Contains(value, secret)
	})
}

func isEscapedInTrace(r rune) bool { return r == '\'' || r < ' ' || r > '~' }

func (s *script) export(key, value string) {
	if !slices.Contains(guardedNames, key) {
		s.line("export "+key+"={}", value)
		return
	}
	s.line("if ! command export "+key+"={} 2>/dev/null; then", value)
	if InBuildContainer(s.stage) {
		s.warnf("The variable %s keeps the shell's own value: the shell does not let it be set.", key)
	}
	s.code(":; fi")
}
