// Package network speaks GitLab's runner API. Its errors hold no token, and it sends none to a host other
// than the one configured.
package network

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

const (
	// callTimeout bounds one attempt at any call but a job request.
	callTimeout = 2 * time.Minute
	// maxAnswer bounds every answer but a job.
	maxAnswer    = 1 << 20
	maxRedirects = 5
)

// Options are a client's settings from outside its [[runners]] entry. The zero value works.
type Options struct {
	// Labels are the config's global labels. The runner's own win over them.
	Labels map[string]string
	// CertsDir is searched for <host>.crt, <host>.auth.crt and <host>.auth.key where the tls-*-file keys are empty.
	CertsDir string
	// ConnectionMaxAge is how long connections are reused. Zero means without end.
	ConnectionMaxAge time.Duration
	// NewSession gives each request for a job its web terminal. If it is nil, none is advertised.
	NewSession func() *spec.Session

	Metrics *Metrics
	Log     logrus.FieldLogger
	Clock   clock.Clock
}

// Client makes one runner's calls to GitLab. It is safe for concurrent use.
type Client struct {
	runner     *common.RunnerConfig
	systemID   string
	base       string
	info       info
	newSession func() *spec.Session
	transport  *transport
	http       *http.Client
	metrics    *Metrics
	clock      clock.Clock
	sleep      func(context.Context, time.Duration) error
}

// New returns a client for the runner. It reads the TLS files, and makes no call.
func New(runner *common.RunnerConfig, systemID string, opts Options) (*Client, error) {
	base, err := apiURL(runner.URL)
	if err != nil {
		return nil, err
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	if opts.Log == nil {
		opts.Log = logrus.StandardLogger()
	}
	transport, err := newTransport(tlsFilesOf(runner, base, opts.CertsDir), opts)
	if err != nil {
		return nil, err
	}
	return &Client{
		runner:     runner,
		systemID:   systemID,
		base:       base.String(),
		info:       newInfo(runner, opts),
		newSession: opts.NewSession,
		transport:  transport,
		http:       &http.Client{Transport: transport, CheckRedirect: checkRedirect},
		metrics:    opts.Metrics,
		clock:      opts.Clock,
		sleep:      backoff.Sleep,
	}, nil
}

func apiURL(configured string) (*url.URL, error) {
	base, ok := gitlabhttp.BaseURL(configured)
	if !ok {
		// The value is not quoted: it may hold a password, or be a token put in the wrong key.
		return nil, errors.New("url: not an http or https address, such as https://gitlab.com")
	}
	base.Path += "/api/v4/"
	return base, nil
}

// checkRedirect refuses to carry a token to another server, or to turn a write into a GET.
func checkRedirect(next *http.Request, via []*http.Request) error {
	from, to := via[0].URL, next.URL
	sameServer := from.Scheme == to.Scheme && strings.EqualFold(from.Host, to.Host)
	upgrade := from.Scheme == "http" && to.Scheme == "https" && to.Port() == "" && strings.EqualFold(from.Hostname(), to.Hostname())
	switch {
	case len(via) > maxRedirects:
		return errors.New("too many redirects")
	case !sameServer && !upgrade, next.Method != via[0].Method:
		return fmt.Errorf("not following a redirect to %s://%s; set url to GitLab's own address", to.Scheme, to.Host)
	}
	return nil
}

// call is one request to the API.
type call struct {
	endpoint string // its name in metrics
	method   string
	path     string
	header   http.Header
	body     []byte
	token    string // kept out of errors
}

// newCall returns a call that carries token in the named header.
func newCall(endpoint, method, path, tokenHeader, token string) call {
	header := http.Header{"Accept": {"application/json"}}
	header.Set(tokenHeader, token)
	return call{endpoint: endpoint, method: method, path: path, header: header, token: token}
}

func (r call) withJSON(body any) call {
	r.body, _ = json.Marshal(body) // Bodies hold only strings, numbers and booleans.
	r.header.Set("Content-Type", "application/json")
	return r
}

func (r call) scrub(text string) string {
	if r.token == "" {
		return text
	}
	return strings.ReplaceAll(text, r.token, "[MASKED]")
}

// answer is a response whose body has been read.
type answer struct {
	status int
	header http.Header
	body   []byte
}

// open makes one attempt, and leaves the response's body to the caller.
func (c *Client) open(ctx context.Context, r call) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, r.method, c.base+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, fmt.Errorf("making the request: %w", err)
	}
	request.Header = r.header.Clone()
	request.Header.Set("User-Agent", version.UserAgent())
	request.Header.Set("X-Request-Id", requestID())

	started := c.clock.Now()
	response, err := c.http.Do(request)
	if err != nil {
		c.metrics.observe(c, r, 0, c.clock.Since(started))
		// The wrapper quotes the last URL, which after a redirect is the server's text.
		if wrapper, ok := errors.AsType[*url.Error](err); ok {
			err = wrapper.Err
		}
		return nil, fmt.Errorf("reaching GitLab at %s: %w", request.URL.Host, err)
	}
	c.metrics.observe(c, r, response.StatusCode, c.clock.Since(started))
	return response, nil
}

// once makes one attempt. Its error is a fault in transport; any status is an answer.
func (c *Client) once(ctx context.Context, r call) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := c.open(ctx, r)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	return readAnswer(response, maxAnswer)
}

// readAnswer returns what it could read of the body even when it fails.
func readAnswer(response *http.Response, limit int64) (answer, error) {
	body, err := io.ReadAll(io.LimitReader(response.Body, limit))
	if err != nil {
		err = fmt.Errorf("reading GitLab's answer: %w", err)
	}
	return answer{status: response.StatusCode, header: response.Header, body: body}, err
}

func requestID() string {
	var id [16]byte
	_, _ = rand.Read(id[:])
	return hex.EncodeToString(id[:])
}
