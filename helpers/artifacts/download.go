package artifacts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/commands/helpers/meter"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/archive"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

// Download is the artifacts of an earlier job to fetch.
type Download struct {
	Job
	web.Retry
	archive.Limits

	Direct     bool // first ask to be sent to the object store
	StagingDir string
	MeterEvery time.Duration
}

// Run unpacks the artifacts over the current directory.
func (d Download) Run(ctx context.Context, log io.Writer) error {
	out := console.Console{Writer: log}
	endpoint, err := d.endpoint()
	if err != nil {
		return err
	}
	client, err := web.NewClient(d.TLSFiles, DefaultTimeout, DefaultHeaderTimeout)
	if err != nil {
		return err
	}
	client.CheckRedirect = withholdToken

	file, err := os.CreateTemp(d.StagingDir, "artifacts")
	if err != nil {
		return fmt.Errorf("making room for the download (see ARCHIVER_STAGING_DIR): %w", err)
	}
	defer file.Close()
	_ = os.Remove(file.Name()) // With no name, its space is freed even if the helper is killed.

	const what = "Downloading artifacts from coordinator"
	d.Patient = true
	err = d.Retry.Run(ctx, out, what, func(attempt int) error {
		direct := d.Direct && attempt == 0
		err := d.fetch(ctx, client, *endpoint, direct, file, out)
		if direct && web.StatusCode(err)/100 == 4 {
			// It may be the object store that refuses this pod, and GitLab can stream the file itself.
			err = d.fetch(ctx, client, *endpoint, false, file, out)
		}
		return err
	})
	if web.StatusCode(err) == http.StatusNotFound {
		err = fmt.Errorf("%w: the artifacts of job %d have expired or were erased", err, d.ID)
	}
	if err != nil {
		return fmt.Errorf("%s... %w", what, err)
	}
	out.Infof("%s... ok  id=%d", what, d.ID)
	return archive.Unpack(ctx, file, ".", d.Limits, out)
}

func (d Download) fetch(ctx context.Context, client *http.Client, endpoint url.URL, direct bool, file *os.File, out console.Console) error {
	if direct {
		endpoint.RawQuery = "direct_download=true"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint.String(), nil)
	if err != nil {
		return web.WithoutURL(err)
	}
	request.Header.Set(tokenHeader, d.Token)
	response, err := web.Do(client, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	progress := meter.LabelledRateFormat(out, "Downloading artifacts", max(response.ContentLength, meter.UnknownTotalSize))
	body := meter.NewReader(io.NopCloser(response.Body), d.MeterEvery, progress)
	defer body.Close()

	if err := file.Truncate(0); err != nil {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(file, 0), body)
	return err
}

// withholdToken keeps the job's token from an object store. Only GitLab's other addresses, such as
// a Geo primary's, get it too.
func withholdToken(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	first := via[0].URL
	if (next.URL.Host != first.Host && !sameCall(next.URL, first)) || (first.Scheme == "https" && next.URL.Scheme != "https") {
		next.Header.Del(tokenHeader)
	}
	next.Header.Del("Referer")
	return nil
}
