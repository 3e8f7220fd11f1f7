package shells

import (
	_ "embed"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

//go:embed repository.sh
var repositoryFunctions string

// sourceHooks returns the user's commands that run before and after the Git work.
func sourceHooks(job *spec.Job) (pre, post []string) {
	if !readGitSettings(job).usesRepository() {
		return nil, nil
	}
	hook := func(name string) []string {
		for _, hook := range job.Hooks {
			if hook.Name == name {
				return hook.Script
			}
		}
		return nil
	}
	return slices.Concat(configured(job.Runner.PreGetSourcesScript), hook("pre_get_sources_script")),
		slices.Concat(hook("post_get_sources_script"), configured(job.Runner.PostGetSourcesScript))
}

func (s *script) getSources() error {
	git := readGitSettings(s.Job)
	s.begin()
	s.text.WriteString(repositoryFunctions)
	s.createEnvFile()
	for _, warning := range git.warnings {
		s.warnf("%s", warning)
	}
	switch git.strategy {
	case strategyNone:
		s.noticef("Skipping Git repository setup")
	case strategyEmpty:
		s.noticef("Skipping Git repository setup and creating an empty build directory")
		s.run("_runner_remove", s.Job.ProjectDir)
	default:
		r, err := findRemote(s.Job)
		if err != nil {
			return err
		}
		if err := git.submodules.check(); err != nil {
			return err
		}
		sources{s, git, r}.write()
	}
	if !git.usesRepository() {
		s.ensureDir(s.Job.ProjectDir)
		s.noticef("Skipping Git checkout")
		s.noticef("Skipping Git submodules setup")
	}
	s.handOver()
	return nil
}

// sources writes get_sources for a job that has a repository.
type sources struct {
	*script

	git    gitSettings
	remote remote
}

func (s sources) write() {
	pre, post := sourceHooks(s.Job)
	s.environment()
	s.export("GIT_TERMINAL_PROMPT", "0")
	s.export("GCM_INTERACTIVE", "Never")
	if len(pre)+len(post) > 0 {
		s.configureGit(tlsConfig(s.Job, s.remote)) // a hook may reach GitLab from outside the repository
	}
	s.entries("pre_clone_script", pre)

	s.configureForRunner()
	s.updateOrClone()
	s.configureForJob()
	s.entries("post_clone_script", post)
}

// update brings the project's folder and its submodules to the job's commit.
func (s sources) update() {
	s.download()
	if s.git.checkout {
		s.checkout()
	} else {
		s.noticef("Skipping Git checkout")
	}
	s.submodules()
}

func (s sources) configureForRunner() {
	if id := correlationID(s.Job); id != "" {
		s.noticef("Gitaly correlation ID: %s", id)
	}
	if s.git.pullLFS {
		// One pull after the checkout is faster than a download for each file, and needs less memory.
		s.export("GIT_LFS_SKIP_SMUDGE", "1")
	}
	s.untraced(func() { s.export(passwordVariable, s.remote.password) })
	s.writeGitConfig(credentialsByHelper(s.Job, s.remote, passwordVariable, s.git.submodules.forceHTTPS))
}

func (s sources) configureForJob() {
	if s.Job.Flag(featureflags.GitURLsWithoutTokens) {
		s.writeGitConfig(credentialsByHelper(s.Job, s.remote, "CI_JOB_TOKEN", s.git.submodules.forceHTTPS))
		return
	}
	s.writeGitConfig(credentialsByRewrite(s.Job, s.remote, s.git.submodules.forceHTTPS))
}

func (s sources) writeGitConfig(credentials gitConfig) {
	s.writeFile(gitConfigFile(s.Job), append(repositoryConfig(s.Job, s.remote), credentials...).String())
}

// download leaves the shell in a repository that has the job's commit. It sets _runner_reused unless
// the folder is new, in which case there is nothing to unlock, clean or pack.
func (s sources) download() {
	dir := s.Job.ProjectDir
	if s.git.strategy == strategyClone {
		s.run("_runner_remove", dir)
	}
	s.line("_runner_reused=; [ ! -e {} ] || _runner_reused=1", dir)
	if s.git.strategy != strategyClone || !s.Job.Flag(featureflags.UseGitNativeClone) {
		s.initAndFetch()
		return
	}
	s.code("if _runner_git_at_least 2 49; then")
	s.nativeClone()
	s.code("else")
	s.initAndFetch()
	s.code("fi")
}

func (s sources) initAndFetch() {
	if depth := s.Job.Git.Depth; depth > 0 {
		s.noticef("Fetching changes with git depth set to %d...", depth)
	} else {
		s.noticef("Fetching changes...")
	}
	s.line("if [ -d {}/.git ]; then", s.Job.ProjectDir)
	s.reuseRepository()
	s.code("else")
	s.initRepository()
	s.line("printf %s {} >>.git/config", gitConfig{
		{"include", "", "path", gitConfigFile(s.Job)},
		{"remote", "origin", "url", s.remote.origin.String()},
		{"remote", "origin", "fetch", allBranches},
	}.String())
	s.noticef("Created fresh repository.")
	s.code("fi")
	s.fetch()
}

const allBranches = "+refs/heads/*:refs/remotes/origin/*"

func (s sources) initRepository() {
	command := []string{"git", "-c", "init.defaultBranch=none", "init", "--template=", s.Job.ProjectDir}
	if s.git.objectFormat != "sha1" {
		command = append(command, "--object-format", s.git.objectFormat)
	}
	s.run(command...)
	s.run("cd", s.Job.ProjectDir)
}

// reuseRepository takes over a repository that an earlier job, an earlier attempt or a hook left.
func (s sources) reuseRepository() {
	gitDir := path.Join(s.Job.ProjectDir, ".git")
	everywhere := func(function string) {
		s.run(function, gitDir, s.git.objectFormat)
		s.run("_runner_each_module", path.Join(gitDir, "modules"), function, s.git.objectFormat)
	}
	everywhere("_runner_unlock")
	if s.git.cleanConfig {
		everywhere("_runner_reset_config")
	} else {
		s.line("[ -f {}/config ] || _runner_reset_config {} {}", gitDir, gitDir, s.git.objectFormat)
	}
	s.initRepository()
	s.run("git", "config", "--replace-all", "remote.origin.url", s.remote.origin.String())
	s.run(includeCommand(s.Job)...)
}

// includeCommand makes a repository include this job's config, in place of an earlier job's.
func includeCommand(job *spec.Job) []string {
	file := gitConfigFile(job)
	return []string{"git", "config", "--replace-all", "include.path", file, regexp.QuoteMeta(path.Base(file)) + "$"}
}

// online starts a git command that may talk to GitLab.
func (s sources) online() string {
	command := []string{"git", "-c", "http.userAgent=" + version.Name + " " + version.Version + " " + version.Platform}
	if s.Job.Flag(featureflags.UseGitProactiveAuth) {
		// For this host alone: a bundle's host would get no credentials, and Git would give up.
		for _, host := range httpHosts(s.remote.origin) {
			command = append(command, "-c", "http."+host+".proactiveAuth=basic")
		}
	}
	return words(command...)
}

func (s sources) fetch() {
	s.code(`_runner_options=; [ -n "$_runner_reused" ] || _runner_options=--no-auto-gc`)
	if s.Job.Git.Depth <= 0 {
		s.code(`[ ! -f .git/shallow ] || _runner_options=--unshallow`)
	}
	arguments := slices.Concat([]string{"origin", "--no-recurse-submodules"}, s.Job.Git.Refspecs,
		depthFlag(s.Job.Git.Depth), s.git.fetchFlags)
	s.code(s.online() + ` fetch ${_runner_options:+"$_runner_options"} ` + words(arguments...))
}

func depthFlag(depth int) []string {
	if depth <= 0 {
		return nil
	}
	return []string{"--depth", strconv.Itoa(depth)}
}

func (s sources) nativeClone() {
	ref := s.Job.Git.Ref
	arguments := slices.Concat([]string{
		"clone", "--no-checkout", "--template=", "--config", "include.path=" + gitConfigFile(s.Job),
		s.remote.origin.String(), s.Job.ProjectDir,
	}, depthFlag(s.Job.Git.Depth))
	switch {
	case strings.HasPrefix(ref, "refs/"):
		arguments = append(arguments, "--revision", ref)
	case ref != "":
		arguments = append(arguments, "--branch", ref)
	}
	s.noticef("Cloning repository for %s...", ref)
	s.code(s.online() + " " + words(append(arguments, s.git.cloneFlags...)...))
	s.run("cd", s.Job.ProjectDir)

	// The branch may have moved on since the pipeline began.
	s.line("if ! git cat-file -e {} 2>/dev/null; then", s.Job.Git.SHA)
	s.fetch()
	s.code("fi")
}

func (s sources) checkout() {
	sha := s.Job.Git.SHA
	s.noticef("Checking out %.8s as detached HEAD (ref is %s)...", sha, s.Job.Git.Ref)
	// A partial clone downloads as it checks out.
	s.code(s.online() + " " + words("-c", "submodule.recurse=false", "checkout", "-f", "-q", sha, "--"))
	if len(s.git.cleanFlags) > 0 {
		s.code(`[ -z "$_runner_reused" ] || git clean ` + words(s.git.cleanFlags...))
	}
	if s.git.pullLFS {
		// Asking Git for LFS files costs a fraction of a pull that finds none.
		s.code(`if [ -n "$(git ls-files ':(attr:filter=lfs)')" ]; then`)
		s.code("if git lfs version >/dev/null 2>&1; then")
		s.code("git " + words(lfsFilter()...) + " lfs pull")
		s.code("else")
		s.warnf("The helper image has no git-lfs: files that are kept in LFS stay pointers.")
		s.code("fi; fi")
	}
}

// lfsFilter stands in for "git lfs install", without which a pull checks nothing out. An image has run
// that only for the user that it was built with.
func lfsFilter() []string {
	return []string{
		"-c", "filter.lfs.clean=git-lfs clean -- %f",
		"-c", "filter.lfs.smudge=git-lfs smudge -- %f",
		"-c", "filter.lfs.process=git-lfs filter-process",
	}
}
