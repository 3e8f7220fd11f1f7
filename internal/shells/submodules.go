package shells

import (
	"fmt"
	"slices"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

type submoduleSettings struct {
	strategy   string
	depth      int
	paths      []string
	flags      []string
	forceHTTPS bool
}

func (m submoduleSettings) wanted() bool    { return m.strategy == "normal" || m.recursive() }
func (m submoduleSettings) recursive() bool { return m.strategy == "recursive" }

func (m submoduleSettings) check() error {
	if !m.wanted() && m.strategy != strategyNone {
		return spec.Fail(spec.ConfigurationError,
			"unknown GIT_SUBMODULE_STRATEGY %q: expected 'normal', 'recursive' or 'none'", m.strategy)
	}
	if m.wanted() && slices.Contains(m.paths, ":(exclude)") {
		return spec.Fail(spec.ConfigurationError,
			"GIT_SUBMODULE_PATHS: invalid submodule pathspec %q: no space may follow :(exclude)", m.paths)
	}
	return nil
}

// command returns git's arguments for one of its submodule commands.
func (m submoduleSettings) command(name string, arguments ...string) []string {
	command := []string{"submodule", name}
	if m.recursive() {
		command = append(command, "--recursive")
	}
	return append(command, arguments...)
}

func (m submoduleSettings) foreach(command ...string) []string {
	return m.command("foreach", command...)
}

func (m submoduleSettings) pathspec() []string {
	if len(m.paths) == 0 {
		return nil
	}
	return append([]string{"--"}, m.paths...)
}

func (m submoduleSettings) describe() string {
	text := "Updating/initializing submodules"
	if m.recursive() {
		text += " recursively"
	}
	if m.depth > 0 {
		text += fmt.Sprintf(" with git depth set to %d", m.depth)
	}
	return text + "..."
}

func (s sources) submodules() {
	m := s.git.submodules
	if !m.wanted() {
		s.noticef("Skipping Git submodules setup")
		return
	}
	// A submodule's git reads nothing of its parent's config.
	online := s.online() + " " + words("-c", "include.path="+gitConfigFile(s.Job)) + " "
	cleanFlags := s.git.cleanFlags
	if len(cleanFlags) == 0 {
		cleanFlags = []string{"-ffdx"}
	}
	var (
		sync   = "git " + words(m.command("sync", m.pathspec()...)...)
		clean  = "git " + words(m.foreach(append([]string{"git", "clean"}, cleanFlags...)...)...)
		revert = online + words(m.foreach("git", "reset", "--hard")...)
		update = online + words(m.command("update", slices.Concat([]string{"--init"}, depthFlag(m.depth), m.flags, m.pathspec())...)...)
	)

	s.noticef("%s", m.describe())
	s.code("git submodule init")
	s.code(`if [ -n "$_runner_reused" ]; then ` + sync + "; " + clean + "; " + revert + "; fi")
	s.code("if " + update + "; then")
	s.noticef("Updated submodules")
	s.code("else")
	s.warnf("Updating submodules failed. Retrying...")
	s.code(sync)
	if slices.Contains(m.flags, "--remote") {
		// A shallow clone has the default branch alone, and .gitmodules may name another.
		s.code(online + words(m.foreach("git", "fetch", "origin", allBranches)...))
	}
	s.code(update)
	s.code(revert)
	s.code("fi")
	s.code(`if [ -n "$_runner_reused" ]; then ` + sync + "; " + clean + "; fi")

	s.noticef("Configuring submodules to use parent git credentials...")
	s.run(append([]string{"git", "submodule", "foreach", "--quiet", "--recursive"}, includeCommand(s.Job)...)...)
	if s.git.pullLFS {
		s.code("if git lfs version >/dev/null 2>&1; then")
		s.noticef("Pulling LFS files...")
		s.code("git " + words(append(lfsFilter(), m.foreach("git", "lfs", "pull")...)...))
		s.code("fi")
	}
}
