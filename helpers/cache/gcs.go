package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/smithy-go/encoding/httpbinding"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// gcsProvider makes V4 signed URLs. Google's storage package could too, but it would bring gRPC, xDS and
// OpenTelemetry into every start of the manager and the helper.
type gcsProvider struct {
	config    common.CacheGCSConfig
	domain    string
	sizeLimit int64
	clock     clock.PassiveClock
	account   *lazy[serviceAccount]
}

func newGCS(config common.CacheGCSConfig, sizeLimit int64, clk clock.PassiveClock) *gcsProvider {
	return &gcsProvider{
		config: config, domain: cmp.Or(config.UniverseDomain, "googleapis.com"), sizeLimit: sizeLimit, clock: clk,
		account: newLazy[serviceAccount](),
	}
}

func (p *gcsProvider) link(ctx context.Context, g grant) (spec.CacheLink, error) {
	// A key file is read each time, so that a rotated Secret takes effect.
	account, err := p.account.get(ctx, func(a *serviceAccount) bool { return !a.ownKey }, p.findAccount)
	if err != nil {
		return spec.CacheLink{}, fmt.Errorf("finding credentials for GCS: %w", err)
	}

	request := gcsRequest{
		method: http.MethodHead, host: "storage." + p.domain, path: "/" + p.config.BucketName + "/" + g.object,
		time: p.clock.Now(), lifetime: g.lifetime,
	}
	var link spec.CacheLink
	link.HeadURL, err = request.signedURL(ctx, account)
	if err != nil {
		return spec.CacheLink{}, err
	}
	request.method = http.MethodGet
	if g.upload {
		link.Headers = p.uploadHeaders(g.metadata)
		request.method, request.headers = http.MethodPut, link.Headers
	}
	link.URL, err = request.signedURL(ctx, account)
	return link, err
}

func (p *gcsProvider) uploadHeaders(metadata map[string]string) map[string]string {
	headers := map[string]string{"content-type": "application/octet-stream"}
	if p.sizeLimit > 0 {
		headers["x-goog-content-length-range"] = "0," + strconv.FormatInt(p.sizeLimit, 10)
	}
	for name, value := range metadata {
		headers["x-goog-meta-"+name] = value
	}
	return headers
}

// gcsRequest is what a signed URL allows.
type gcsRequest struct {
	method, host, path string
	headers            map[string]string // with lower-case names
	time               time.Time
	lifetime           time.Duration
}

// signedURL follows https://cloud.google.com/storage/docs/access-control/signing-urls-manually.
func (r gcsRequest) signedURL(ctx context.Context, account *serviceAccount) (string, error) {
	const algorithm = "GOOG4-RSA-SHA256"
	stamp := r.time.UTC().Format("20060102T150405Z")
	scope := stamp[:len("20060102")] + "/auto/storage/goog4_request"

	headers := map[string]string{"host": r.host}
	maps.Copy(headers, r.headers)
	names := slices.Sorted(maps.Keys(headers))
	var headerLines strings.Builder
	for _, name := range names {
		headerLines.WriteString(name + ":" + strings.Join(strings.Fields(headers[name]), " ") + "\n")
	}
	signedNames := strings.Join(names, ";")

	path := httpbinding.EscapePath(r.path, false)
	query := fmt.Sprintf("X-Goog-Algorithm=%s&X-Goog-Credential=%s&X-Goog-Date=%s&X-Goog-Expires=%d&X-Goog-SignedHeaders=%s",
		algorithm, httpbinding.EscapePath(account.email+"/"+scope, true), stamp, int64(r.lifetime.Seconds()),
		httpbinding.EscapePath(signedNames, true))
	canonical := sha256.Sum256([]byte(strings.Join([]string{r.method, path, query, headerLines.String(), signedNames, "UNSIGNED-PAYLOAD"}, "\n")))

	signature, err := account.sign(ctx, []byte(strings.Join([]string{algorithm, stamp, scope, hex.EncodeToString(canonical[:])}, "\n")))
	if err != nil {
		return "", fmt.Errorf("signing for GCS as %s: %w", account.email, err)
	}
	return "https://" + r.host + path + "?" + query + "&X-Goog-Signature=" + hex.EncodeToString(signature), nil
}
