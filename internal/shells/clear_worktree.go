package shells

// clearWorktree readies the project's folder for another attempt at get_sources. It keeps what has
// been downloaded, unless the repository is too broken for Git to clear.
func (s *script) clearWorktree() {
	s.begin()
	s.text.WriteString(repositoryFunctions)
	s.trustProject()
	s.noticef("Deleting tracked and untracked files...")
	s.line("[ -d {}/.git ] || exit 0", s.Job.ProjectDir)
	s.run("cd", s.Job.ProjectDir)
	s.export("GIT_DIR", ".git") // never a repository further up
	s.line("git rm -rfq --ignore-unmatch . && git clean -ffdxq || _runner_remove {}", s.Job.ProjectDir)
}
