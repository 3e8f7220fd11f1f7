package shells

import (
	"cmp"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// remote says where a job's repository is, and where its credentials are good. No URL here holds them.
type remote struct {
	origin *url.URL
	base   *url.URL // the root of GitLab for clones: clone_url, else the runner's url
	server *url.URL // the runner's url
	public *url.URL // the host of the payload's repo_url

	user, password string
}

func findRemote(job *spec.Job) (remote, error) {
	given, err := url.Parse(job.Git.RepoURL)
	if err != nil {
		// The parser's message would repeat the address, token included.
		return remote{}, spec.Fail(spec.SystemFailure, "GitLab sent a repo_url that is not a URL")
	}
	server, err := url.Parse(job.Runner.URL)
	if err != nil {
		return remote{}, spec.Fail(spec.ConfigurationError, "the runner's url is not a URL")
	}
	r := remote{
		origin: anonymous(given), base: anonymous(server), server: anonymous(server), public: hostOf(given),
		user: "gitlab-ci-token", password: job.Token,
	}
	if password, ok := given.User.Password(); ok {
		r.user, r.password = given.User.Username(), password
	}
	if base, err := url.Parse(job.Runner.CloneURL); err == nil && base.Scheme != "" {
		r.base, r.origin = anonymous(base), anonymous(base)
		r.origin.Path = path.Join("/", base.Path, cmp.Or(job.Get("CI_PROJECT_PATH"), job.ProjectPath())+".git")
	}
	return r, nil
}

// anonymous drops the credentials of address. Over SSH the user's name is no secret, and is needed.
func anonymous(address *url.URL) *url.URL {
	bare := *address
	bare.User = nil
	if bare.Scheme == "ssh" {
		bare.User = url.User(cmp.Or(address.User.Username(), "git"))
	}
	return &bare
}

func hostOf(address *url.URL) *url.URL {
	return &url.URL{Scheme: address.Scheme, Host: address.Host}
}

func isHTTP(address *url.URL) bool { return address.Scheme == "http" || address.Scheme == "https" }

// httpHosts returns the distinct HTTP hosts of addresses, each with its scheme.
func httpHosts(addresses ...*url.URL) []string {
	var hosts []string
	for _, address := range addresses {
		if host := hostOf(address).String(); isHTTP(address) && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// asPrefix ends address with a slash. Without one it would also match gitlab.example.com.evil.test.
func asPrefix(address *url.URL) string { return strings.TrimRight(address.String(), "/") + "/" }

func (r remote) authenticated(address *url.URL) *url.URL {
	with := *address
	with.User = url.UserPassword(r.user, r.password)
	return &with
}

// sshPrefixes are the ways in which .gitmodules may spell this GitLab's SSH address.
func sshPrefixes(job *spec.Job) []string {
	host := cmp.Or(job.Get("CI_SERVER_SHELL_SSH_HOST"), job.Get("CI_SERVER_HOST"))
	port := cmp.Or(job.Get("CI_SERVER_SHELL_SSH_PORT"), "22")
	prefixes := []string{"ssh://git@" + net.JoinHostPort(host, port) + "/"}
	if port == "22" {
		prefixes = append(prefixes, "ssh://git@"+host+"/", "git@"+host+":")
	}
	return prefixes
}
