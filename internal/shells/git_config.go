package shells

import (
	"fmt"
	"net/url"
	"path"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// passwordVariable holds the repository's password while get_sources runs.
const passwordVariable = "_runner_git_password"

// gitConfigFile holds the job's Git settings and credentials, outside the checkout. The repository
// and its submodules include it.
func gitConfigFile(job *spec.Job) string { return path.Join(job.TempDir(), ".gitlab-runner.ext.conf") }

// globalGitConfigFile is one container's GIT_CONFIG_GLOBAL under FF_GIT_URLS_WITHOUT_TOKENS. Each
// container has its own, because each has its own home.
func globalGitConfigFile(job *spec.Job, inBuild bool) string {
	if inBuild {
		return path.Join(job.TempDir(), ".glr.gconf")
	}
	return path.Join(job.TempDir(), ".glr.helper.gconf")
}

// gitSetting is one line of Git's config. An empty subsection is none.
type gitSetting struct{ section, subsection, name, value string }

type gitConfig []gitSetting

var (
	inGitValue      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\x00", "")
	inGitSubsection = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", "", "\x00", "")
)

// String gives the config as a file's content, which saves a git process for each setting.
func (c gitConfig) String() string {
	var text strings.Builder
	for _, setting := range c {
		header := setting.section
		if setting.subsection != "" {
			header += ` "` + inGitSubsection.Replace(setting.subsection) + `"`
		}
		fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", header, setting.name, inGitValue.Replace(setting.value))
	}
	return text.String()
}

// repositoryConfig is what the job's repositories get, apart from credentials.
func repositoryConfig(job *spec.Job, r remote) gitConfig {
	config := gitConfig{
		{"init", "", "defaultBranch", "none"},
		{"fetch", "", "recurseSubmodules", "false"},
		{"credential", "", "interactive", "never"},
		{"gc", "", "autoDetach", "false"},
	}
	if job.Flag(featureflags.UseGitBundleURIs) {
		config = append(config, gitSetting{"transfer", "", "bundleURI", "true"})
	}
	if id := correlationID(job); id != "" {
		config = append(config, gitSetting{"http", "", "extraHeader", "X-Gitaly-Correlation-ID: " + id})
	}
	return append(config, tlsConfig(job, r)...)
}

func correlationID(job *spec.Job) string {
	if !job.Flag(featureflags.UseGitalyCorrelationId) {
		return ""
	}
	return job.Assignment.CorrelationID
}

// tlsConfig gives Git the runner's CA and client certificate, for GitLab's hosts alone.
func tlsConfig(job *spec.Job, r remote) gitConfig {
	var config gitConfig
	for _, host := range httpHosts(r.origin, r.server) {
		for _, file := range []struct{ name, variable string }{
			{"sslCAInfo", "CI_SERVER_TLS_CA_FILE"},
			{"sslCert", "CI_SERVER_TLS_CERT_FILE"},
			{"sslKey", "CI_SERVER_TLS_KEY_FILE"},
		} {
			if location := job.Get(file.variable); location != "" {
				config = append(config, gitSetting{"http", host, file.name, location})
			}
		}
	}
	return config
}

// credentialsByHelper has Git ask for the password, and answers from an environment variable. Unlike a
// URL with a token, which Git hands to git-remote-http, this puts it on no command line.
func credentialsByHelper(job *spec.Job, r remote, variable string, forceHTTPS bool) gitConfig {
	helper := `!f() { test "$1" != get || printf 'password=%s\n' "$` + variable + `"; }; f`
	var config gitConfig
	for _, host := range httpHosts(r.origin, r.base, r.public) {
		config = append(config,
			gitSetting{"credential", host, "helper", ""}, // no earlier helper gets to store the token
			gitSetting{"credential", host, "helper", helper},
			gitSetting{"credential", host, "username", r.user})
	}
	if forceHTTPS {
		config = append(config, sshRewrites(job, r.base)...)
	}
	return config
}

// credentialsByRewrite puts the password into GitLab's URLs as Git uses them. This is what a job's own
// commands expect: it needs no variable, and leaves alone a URL that names another user.
func credentialsByRewrite(job *spec.Job, r remote, forceHTTPS bool) gitConfig {
	var config gitConfig
	if isHTTP(r.origin) {
		config = append(config, gitSetting{"url", r.authenticated(r.origin).String(), "insteadOf", r.origin.String()})
	}
	for _, root := range []*url.URL{r.base, r.public} {
		if isHTTP(root) {
			config = append(config, gitSetting{"url", asPrefix(r.authenticated(root)), "insteadOf", asPrefix(root)})
		}
	}
	if forceHTTPS {
		config = append(config, sshRewrites(job, r.authenticated(r.base))...)
	}
	return config
}

func sshRewrites(job *spec.Job, base *url.URL) gitConfig {
	if !isHTTP(base) {
		return nil
	}
	var config gitConfig
	for _, prefix := range sshPrefixes(job) {
		config = append(config, gitSetting{"url", asPrefix(base), "insteadOf", prefix})
	}
	return config
}

// configureGit applies config to every git that the rest of the stage starts, as "git -c" would. It
// needs no writable home, and leaves GIT_CONFIG_COUNT to the job.
func (s *script) configureGit(config gitConfig) {
	for _, setting := range config {
		key := setting.section + "." + setting.name
		if setting.subsection != "" {
			key = setting.section + "." + setting.subsection + "." + setting.name
		}
		s.line(`export GIT_CONFIG_PARAMETERS="${GIT_CONFIG_PARAMETERS:+$GIT_CONFIG_PARAMETERS }"{}`,
			singleQuote(key+"="+setting.value))
	}
}

// trustProject lets Git work in a checkout that belongs to another UID.
func (s *script) trustProject() {
	git := readGitSettings(s.Job)
	if !git.usesRepository() || !s.Job.Runner.GetSafeDirectoryCheckout() {
		return
	}
	trusted := s.Job.ProjectDir
	if git.submodules.wanted() {
		trusted = "*" // before 2.46, Git has no pattern for the folders below one
	}
	s.line("if [ ! -O {} ] || [ ! -O {}/.git ]; then", s.Job.ProjectDir, s.Job.ProjectDir)
	s.configureGit(gitConfig{{"safe", "", "directory", trusted}})
	s.code("fi")
}

// globalGitConfig makes the job's token serve every repository on this GitLab, wherever git runs.
func (s *script) globalGitConfig() {
	if !s.Job.Flag(featureflags.GitURLsWithoutTokens) {
		return
	}
	r, err := findRemote(s.Job)
	if err != nil {
		return // get_sources reports it
	}
	file := globalGitConfigFile(s.Job, InBuildContainer(s.stage))
	forceHTTPS := readGitSettings(s.Job).submodules.forceHTTPS
	config := append(tlsConfig(s.Job, r), credentialsByHelper(s.Job, r, "CI_JOB_TOKEN", forceHTTPS)...)

	// Git passes over a global config that it cannot read, but dies of such an include.
	s.line("[ -f {} ] || {", file)
	s.code(`for _runner_file in "${XDG_CONFIG_HOME:-$HOME/.config}/git/config" "${GIT_CONFIG_GLOBAL:-$HOME/.gitconfig}"; do`)
	s.code(`[ ! -r "$_runner_file" ] || printf '[include]\n\tpath = "%s"\n' "$_runner_file"`)
	s.code("done")
	s.line("printf %s {}", config.String())
	s.line("} >{}", file)
	s.export("GIT_CONFIG_GLOBAL", file)
}
