package shells

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// filesWithToken lists the files under the builds folder that hold the job's token.
func (p *pod) filesWithToken() []string {
	output, _ := finish(p.T, exec.CommandContext(p.Context(), "grep", "-rlF", jobToken, p.runner.BuildsDir))
	return printed(output)
}

func TestTheTokenIsOnNoCommandLineAndInOneFile(t *testing.T) {
	p, g := gitPod(t)
	p.use(g, g.addSubmodule(project, "lib", "../lib.git", g.commit("group/lib", "file", "lib\n")))
	p.set("GIT_SUBMODULE_STRATEGY=normal")
	processes := p.watchGit()
	assert.NotContains(t, p.getSources(), jobToken)
	assert.Contains(t, processes(), "remote-http origin "+g.URL+"/group/lib.git")
	assert.NotContains(t, processes(), jobToken)
	assert.Equal(t, []string{gitConfigFile(p.job())}, p.filesWithToken())

	p.run(CleanupFileVariables)
	assert.Empty(t, p.filesWithToken())
}

func TestAUsersCredentialStoreNeverGetsTheToken(t *testing.T) {
	p, _ := gitPod(t)
	p.runner.PreGetSourcesScript = "git config --global credential.helper store"
	p.getSources()
	assert.NoFileExists(t, filepath.Join(p.root, "home/.git-credentials"))
}

func TestTheScriptCanUseGitUnderAnotherUID(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		p.buildAsOtherUser()
		g := p.withGitLab()
		p.use(g, g.addSubmodule(project, "lib", "../lib.git", g.commit("group/lib", "file", "lib\n")))
		p.set("GIT_SUBMODULE_STRATEGY=normal")
		p.getSources()
		p.step("echo pushed >README", "git -c user.name=job -c user.email=job@example.com commit -qam change",
			"git push -q origin HEAD:refs/heads/from-job", "git -C lib fetch -q", "git ls-remote "+g.URL+"/group/lib.git")
		assert.Equal(p, "pushed", g.git(project, "show", "from-job:README"))

		p.runner.SafeDirectoryCheckout = new(false)
		output, _ := p.tryStep("git status")
		assert.Contains(p, output, "dubious ownership")
	})
}

func TestWhichURLsGetTheToken(t *testing.T) {
	p, g := gitPod(t)
	p.set("GIT_SUBMODULE_FORCE_HTTPS=true", "CI_SERVER_HOST=ssh.example.com")
	p.getSources()
	with := strings.Replace(g.URL, "://", "://gitlab-ci-token:"+jobToken+"@", 1)
	for name, tc := range map[string]struct{ address, want string }{
		"GitLab's URL":                     {address: g.URL + "/a/b.git", want: with + "/a/b.git"},
		"an scp-like address":              {address: "git@ssh.example.com:a/b.git", want: with + "/a/b.git"},
		"an SSH URL":                       {address: "ssh://git@ssh.example.com/a/b.git", want: with + "/a/b.git"},
		"an SSH URL with the default port": {address: "ssh://git@ssh.example.com:22/a/b.git", want: with + "/a/b.git"},
		"GitLab's URL as a user name":      {address: g.URL + "@other.example/a.git", want: g.URL + "@other.example/a.git"},
		"a host that begins like GitLab's": {
			address: "ssh://git@ssh.example.com.other.test/a.b", want: "ssh://git@ssh.example.com.other.test/a.b",
		},
	} {
		p.subtest(name, func(p *pod) {
			assert.Equal(p, []string{tc.want}, p.step("git ls-remote --get-url "+quote(tc.address)))
		})
	}
}

func TestURLsWithoutTokens(t *testing.T) {
	inEveryShell(t, func(p *pod) {
		g := p.withGitLab()
		require.NoError(p, os.WriteFile(filepath.Join(p.root, "home/.gitconfig"), []byte("[my]\nkey = kept\n"), 0o644))
		p.set("FF_GIT_URLS_WITHOUT_TOKENS=true")
		clone := `cd "$(mktemp -d "$HOME/XXXXXX")" && git clone -q ` + g.URL + "/group/project.git ."
		p.getSources()
		assert.Equal(p, []string{g.URL + "/group/project.git", "one", "kept"},
			p.step("git fetch -q", "git remote get-url origin", clone, "cat README", "git config my.key"))
		assert.Empty(p, p.filesWithToken())

		p.set("GIT_STRATEGY=none")
		p.getSources()
		assert.Equal(p, []string{"one"}, p.step(clone, "cat README"))
	})
}

func TestCloneURL(t *testing.T) {
	p, g := gitPod(t)
	p.runner.URL, p.runner.CloneURL = "https://gitlab.invalid", g.URL+"/"
	p.payload.Git.RepoURL = "https://gitlab-ci-token:" + jobToken + "@gitlab.invalid/group/project.git"
	p.getSources()
	assert.Equal(t, []string{"one", g.URL + "/group/project.git"}, p.step("git fetch -q", "cat README", "git config remote.origin.url"))
}

func TestOrigin(t *testing.T) {
	for name, tc := range map[string]struct{ cloneURL, want string }{
		"no clone_url": {cloneURL: "", want: "https://gitlab.example.com/group/project.git"},
		"no scheme":    {cloneURL: "no-scheme.example.com", want: "https://gitlab.example.com/group/project.git"},
		"a login and a path": {
			cloneURL: "http://me:secret@mirror:81/base", want: "http://mirror:81/base/group/project.git",
		},
		"SSH with a port": {cloneURL: "ssh://mirror:2222", want: "ssh://git@mirror:2222/group/project.git"},
		"SSH with a user": {cloneURL: "ssh://me@mirror", want: "ssh://me@mirror/group/project.git"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, "bash")
			p.runner.CloneURL = tc.cloneURL
			r, err := findRemote(p.job())
			require.NoError(t, err)
			assert.Equal(t, tc.want, r.origin.String())
		})
	}
}

func TestABadRepoURLIsNotRepeated(t *testing.T) {
	p := newPod(t, "bash")
	p.payload.Git.RepoURL = "https://gitlab-ci-token:" + jobToken + "@bad host/x.git"
	_, err := p.generate(GetSources)
	requireFailure(t, err, spec.SystemFailure, "repo_url")
	assert.NotContains(t, err.Error(), jobToken)
}

func TestCustomCAAndClientCertificate(t *testing.T) {
	t.Parallel()
	p, g := newPod(t, "bash"), newGitLab(t)
	g.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	g.StartTLS()
	p.use(g, g.commit(project, "README", "one\n"))
	key, err := x509.MarshalPKCS8PrivateKey(g.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: g.Certificate().Raw}))

	p.run(PrepareScript)
	for _, lacking := range []spec.TLS{{}, {CAChain: certificate}} {
		p.assignment.TLS = lacking
		_, code := p.try(GetSources)
		require.NotZero(t, code)
	}
	p.assignment.TLS.Cert, p.assignment.TLS.Key = certificate, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	p.runner.PreGetSourcesScript = "git ls-remote " + p.payload.Git.RepoURL
	p.run(GetSources)
	assert.Equal(t, []string{"one"}, p.step("git fetch -q", "cat README"))
}
