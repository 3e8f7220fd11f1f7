// Package web is the helper's HTTP: a client, errors that keep signed URLs out of a job's log, and retries.
package web

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

const (
	dialTimeout    = 30 * time.Second
	writeBuffer    = 256 << 10
	maxErrorAnswer = 64 << 10
	maxErrorText   = 500
)

// TLSFiles are PEM files: authorities to trust besides the system's, and a client certificate.
type TLSFiles struct {
	CAFile, CertFile, KeyFile string
}

// NewClient returns a client that honours the proxy variables, and hands over bodies as they were stored.
func NewClient(files TLSFiles, timeout, headerTimeout time.Duration) (*http.Client, error) {
	config, err := files.load()
	if err != nil {
		return nil, err
	}
	return &http.Client{Timeout: timeout, Transport: &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:       config,
		TLSHandshakeTimeout:   dialTimeout,
		ResponseHeaderTimeout: headerTimeout,
		DisableCompression:    true,
		WriteBufferSize:       writeBuffer,
	}}, nil
}

func (f TLSFiles) load() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.CAFile != "" {
		authorities, err := os.ReadFile(f.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading the CA file: %w", err)
		}
		config.RootCAs, err = x509.SystemCertPool()
		if err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("the CA file %s holds no PEM certificate", f.CAFile)
		}
	}
	if f.CertFile != "" && f.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(f.CertFile, f.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// Do sends the request. Unless the answer is a 2xx, whose body the caller closes, it returns an error,
// which is a *StatusError if there was an answer. No error holds the URL.
func Do(client *http.Client, request *http.Request) (*http.Response, error) {
	request.Header.Set("User-Agent", version.UserAgent())
	response, err := client.Do(request)
	if err != nil {
		return nil, WithoutURL(err)
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorAnswer)) // The status alone will do.
	return nil, &StatusError{Code: response.StatusCode, Header: response.Header, Message: errorMessage(body)}
}

// WithoutURL returns the cause of an error that quotes a URL, and any other error as it is.
func WithoutURL(err error) error {
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return WithoutURL(quoting.Err)
	}
	return err
}

// Printable returns address without its credentials and signature.
func Printable(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "an invalid URL"
	}
	return new(url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
}

// StatusError is an answer other than success.
type StatusError struct {
	Code    int
	Header  http.Header
	Message string
}

func (e *StatusError) Error() string {
	status := strings.TrimSpace(fmt.Sprint(e.Code, " ", http.StatusText(e.Code)))
	if e.Message == "" || e.Message == status {
		return status
	}
	return status + " (" + e.Message + ")"
}

// StatusCode returns the status of the answer behind err, or 0 if there was none.
func StatusCode(err error) int {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code
	}
	return 0
}

// errorMessage finds the explanation in GitLab's JSON or an object store's XML. The rest of such XML
// may repeat the signature, so nothing else is quoted.
func errorMessage(body []byte) string {
	var gitlab struct {
		Message any `json:"message"`
		Error   any `json:"error"`
	}
	var store struct {
		Code    string `xml:"Code"`
		Message string `xml:"Message"`
	}
	var text string
	switch {
	case json.Unmarshal(body, &gitlab) == nil && gitlab.Message != nil:
		text = fmt.Sprint(gitlab.Message)
	case gitlab.Error != nil:
		text = fmt.Sprint(gitlab.Error)
	case xml.Unmarshal(body, &store) == nil && store.Code != "":
		text = store.Code + ": " + cmp.Or(store.Message, "no explanation")
	}
	text = strings.Join(strings.Fields(text), " ")
	return strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")
}
