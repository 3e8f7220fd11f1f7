package cacheclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// ErrUnclear marks an answer that shows neither that a store works nor that it does not.
var ErrUnclear = errors.New("the answer is unclear")

// Probe asks once, as a restore would, for an object that does not exist. It returns nil if the store takes
// the signature and says that there is no such object.
func Probe(ctx context.Context, link spec.CacheLink) error {
	client, err := web.NewClient(web.TLSFiles{}, 0, headerTimeout)
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	client.CheckRedirect = keepMethod
	s := &session{client: client, env: link.Env}
	o, err := s.open(ctx, Remote{URL: link.URL, GoCloudURL: link.GoCloudURL})
	if err != nil {
		return err
	}

	response, err := s.do(ctx, http.MethodGet, o.getURL, nil)
	if err == nil {
		_ = response.Body.Close()
		return fmt.Errorf("%w: %s answers %s for an object that does not exist", ErrUnclear, o.label, response.Status)
	}
	switch code, text := web.StatusCode(err), err.Error(); {
	case code == http.StatusNotFound && (strings.Contains(text, "NoSuchKey") || strings.Contains(text, "BlobNotFound")):
		return nil
	case code == http.StatusNotFound && !lacksBucket(err):
		return fmt.Errorf("%w: %s answers %w, as any web server would", ErrUnclear, o.label, err)
	case code == http.StatusForbidden && strings.Contains(text, "AccessDenied"):
		return fmt.Errorf("%w: %s answers %w, which without s3:ListBucket is also how S3 reports a miss", ErrUnclear, o.label, err)
	}
	return fmt.Errorf("reading %s: %w", o.label, err)
}
