// Package version says which build this is, and which upstream release it stands in for.
package version

import (
	"fmt"
	"runtime"
)

// These describe this build. The linker sets them; see the Makefile.
var (
	Version  = "development"
	Revision = "HEAD"
	Branch   = "HEAD"
	Built    = "unknown"
)

// The GitLab Runner release whose helper image is the default. Jobs see these as CI_RUNNER_VERSION and
// CI_RUNNER_REVISION, because configs build helper image tags from them.
const (
	UpstreamVersion  = "19.3.0"
	UpstreamRevision = "9cbf0074"
)

// Name is the program's name, as GitLab knows it.
const Name = "gitlab-runner"

// Platform is the manager's operating system and architecture.
const Platform = runtime.GOOS + "/" + runtime.GOARCH

// UserAgent names this build in HTTP requests.
func UserAgent() string {
	return fmt.Sprintf("%s %s (%s; %s; %s)", Name, Version, Branch, runtime.Version(), Platform)
}

// HelperRepository holds the official helper images.
const HelperRepository = "registry.gitlab.com/gitlab-org/gitlab-runner/gitlab-runner-helper"
