package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"path"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/commands/helpers/meter"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/archive"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/fileset"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

const maxRedirects = 3

// Upload is one artifact or report to send.
type Upload struct {
	Job
	fileset.Rules
	web.Retry

	Name             string // may hold variables
	ExpireIn         string
	Format           string
	Type             string
	CompressionLevel string
	Provenance       Provenance

	Timeout       time.Duration
	HeaderTimeout time.Duration
	MeterEvery    time.Duration
	DebugTrace    bool // say more of GitLab's answer
}

// Run packs the files as it sends them, so it needs no disk. With no file to send it only says so.
func (u Upload) Run(ctx context.Context, log io.Writer) error {
	out := console.Console{Writer: log}
	s, err := u.prepare(out)
	if err != nil {
		return err
	}
	s.files, err = u.Select(ctx, out)
	if err != nil {
		return err
	}
	if len(s.files) == 0 {
		out.Warnf("No files to upload")
		return nil
	}
	if u.Provenance.Generate {
		if err := u.Provenance.addTo(s.files, s.name, u.ID, out); err != nil {
			return fmt.Errorf("writing the artifacts' provenance: %w", err)
		}
	}

	what := fmt.Sprintf("Uploading artifacts as %q to coordinator", cmp.Or(u.Type, "archive"))
	u.Patient = true
	err = u.Retry.Run(ctx, out, what, func(int) error { return s.send(ctx) })
	if errors.Is(err, archive.ErrNoFiles) {
		out.Warnf("No files to upload")
		return nil
	}
	if err != nil {
		if web.StatusCode(err) == http.StatusRequestEntityTooLarge {
			err = fmt.Errorf("%w: too large for the project's maximum artifacts size, or for a proxy before GitLab", err)
		}
		return fmt.Errorf("%s... %w", what, err)
	}
	out.Infof("%s... 201 Created  id=%d", what, u.ID)
	return nil
}

// sender is an Upload with its settings worked out.
type sender struct {
	upload    Upload
	out       console.Console
	client    *http.Client
	endpoint  *url.URL
	packer    archive.Packer
	name      string
	extension string
	files     fileset.Files
}

func (u Upload) prepare(out console.Console) (*sender, error) {
	s := &sender{upload: u, out: out, name: path.Base(fileset.Expand(u.Name, out))}
	if s.name == "." || s.name == "/" {
		s.name = "default"
	}

	var known bool
	var err error
	s.packer.Format = cmp.Or(archive.Format(u.Format), archive.Zip)
	s.extension, known = s.packer.Format.Extension()
	if !known {
		return nil, fmt.Errorf("the artifact format %q is none of zip, gzip, raw, zipzstd and tarzstd", u.Format)
	}
	s.packer.Level, err = archive.ParseLevel(u.CompressionLevel)
	if err != nil {
		out.Warnf("%v", err)
	}

	s.endpoint, err = u.endpoint()
	if err != nil {
		return nil, err
	}
	query := url.Values{}
	for name, value := range map[string]string{"artifact_format": u.Format, "artifact_type": u.Type, "expire_in": u.ExpireIn} {
		if value != "" {
			query.Set(name, value)
		}
	}
	s.endpoint.RawQuery = query.Encode()

	s.client, err = web.NewClient(u.TLSFiles, u.Timeout, u.HeaderTimeout)
	if err != nil {
		return nil, err
	}
	// Go would follow a 301 or 302 with a GET, whose success would pass for the upload's.
	s.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return s, nil
}

// send starts over where GitLab says, as a Geo secondary does with its primary.
func (s *sender) send(ctx context.Context) error {
	for redirects := 0; ; redirects++ {
		err := s.post(ctx)
		status, ok := errors.AsType[*web.StatusError](err)
		if !ok || (status.Code != http.StatusTemporaryRedirect && status.Code != http.StatusPermanentRedirect) || redirects == maxRedirects {
			return err
		}
		s.endpoint, err = redirected(s.endpoint, status.Header.Get("Location"))
		if err != nil {
			return web.Final(err)
		}
		s.out.Infof("Upload request redirected to %s", web.Printable(s.endpoint.String()))
	}
}

// redirected takes the server from location, and its path too if that names the same job's artifacts.
func redirected(from *url.URL, location string) (*url.URL, error) {
	to, err := from.Parse(location)
	switch {
	case err != nil || location == "":
		return nil, errors.New("redirected without a valid address")
	case from.Scheme == "https" && to.Scheme != "https":
		return nil, fmt.Errorf("redirected to %s, where the job's token would travel unencrypted", web.Printable(to.String()))
	}
	next := &url.URL{Scheme: to.Scheme, Host: to.Host, Path: from.Path, RawQuery: from.RawQuery}
	if sameCall(to, from) {
		next.Path = to.Path
	}
	return next, nil
}

func (s *sender) post(ctx context.Context) error {
	reader, writer := io.Pipe()
	form := multipart.NewWriter(writer)
	packed := make(chan error, 1)
	go func() {
		err := s.writeForm(ctx, form)
		packed <- err
		_ = writer.CloseWithError(err)
	}()

	body := meter.NewReader(reader, s.upload.MeterEvery, meter.LabelledRateFormat(s.out, "Uploading artifacts", meter.UnknownTotalSize))
	err := s.request(ctx, form.FormDataContentType(), body)
	_ = body.Close() // GitLab may answer before it has read all, which ends the packing.
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return web.Final(packErr)
	}
	if status, ok := errors.AsType[*web.StatusError](err); ok && s.upload.DebugTrace {
		s.out.Infof("GitLab's answer: server=%q correlation_id=%q", status.Header.Get("Server"), status.Header.Get("X-Request-Id"))
	}
	return err
}

func (s *sender) request(ctx context.Context, contentType string, body io.Reader) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.endpoint.String(), io.NopCloser(body))
	if err != nil {
		return web.WithoutURL(err)
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set(tokenHeader, s.upload.Token)
	response, err := web.Do(s.client, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusCreated {
		return fmt.Errorf("%s, which is not how GitLab accepts an artifact", response.Status)
	}
	return nil
}

func (s *sender) writeForm(ctx context.Context, form *multipart.Writer) error {
	part, err := form.CreateFormFile("file", s.name+s.extension)
	if err != nil {
		return err
	}
	if err := s.packer.Pack(ctx, part, s.files, s.out); err != nil {
		return err
	}
	return form.Close()
}
