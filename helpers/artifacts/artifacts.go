// Package artifacts moves a job's artifacts between the current directory and GitLab. It runs in the
// job's helper container.
package artifacts

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
)

// The time that a transfer may take, and GitLab to answer one, unless the command says otherwise.
var (
	DefaultTimeout       = common.ArtifactConfig{}.GetUploadTimeout()
	DefaultHeaderTimeout = common.ArtifactConfig{}.GetResponseHeaderTimeout()
)

const (
	jobsPath    = "/api/v4/jobs/"
	tokenHeader = "JOB-TOKEN"
)

// Job says whose artifacts are meant, and how to reach its GitLab.
type Job struct {
	web.TLSFiles

	URL   string
	Token string
	ID    int64
}

func (j Job) endpoint() (*url.URL, error) {
	if j.Token == "" {
		return nil, errors.New("the job's token is missing: give --token or CI_JOB_TOKEN")
	}
	if j.ID <= 0 {
		return nil, errors.New("the job's ID is missing: give --id or CI_JOB_ID")
	}
	base, ok := gitlabhttp.BaseURL(j.URL)
	if !ok {
		return nil, errors.New("GitLab's address is missing or not http(s): give --url or CI_SERVER_URL")
	}
	return base.JoinPath(fmt.Sprintf("%s%d/artifacts", jobsPath, j.ID)), nil
}

// sameCall reports whether address names the same job's artifacts as endpoint, wherever its GitLab is.
func sameCall(address, endpoint *url.URL) bool {
	_, call, _ := strings.Cut(endpoint.Path, jobsPath)
	return strings.HasSuffix(address.Path, jobsPath+call)
}
