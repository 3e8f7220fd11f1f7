package secretstore

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"
)

const (
	// maxAnswer bounds what a server of the job's choosing can make the manager hold.
	maxAnswer = 4 << 20
	// cloudTimeout bounds the read of one secret from a cloud, with its login and its retries.
	cloudTimeout = 30 * time.Second
)

// Session reads the secrets of one job. It logs in once for each server and identity, and shares no login
// or connection with any other job. Its methods are for one goroutine.
type Session struct {
	// clients is keyed by the providers' own types for a server and an identity.
	clients    map[any]any
	transports []*http.Transport
	// adjust is applied to each transport. Tests use it to reach their stand-ins under the clouds' names.
	adjust func(*http.Transport)
}

// NewSession returns a Session, which must be closed.
func NewSession() *Session {
	return &Session{clients: map[any]any{}, adjust: func(*http.Transport) {}}
}

// Read returns a secret's value. Its errors are one line, and may be shown to the job.
func (s *Session) Read(ctx context.Context, secret Secret) (string, error) {
	value, err := secret.read(ctx, s)
	if strings.Contains(value, "\x00") {
		return "", errors.New("its value has a NUL byte, which a shell cannot pass on; store it in base64")
	}
	return value, err
}

// Close frees the session's connections.
func (s *Session) Close() {
	for _, transport := range s.transports {
		transport.CloseIdleConnections()
	}
}

// clientFor returns the session's client for key, and calls connect if there is none yet.
func clientFor[Key comparable, Client any](s *Session, key Key, connect func() (Client, error)) (Client, error) {
	if client, ok := s.clients[key].(Client); ok {
		return client, nil
	}
	client, err := connect()
	if err == nil {
		s.clients[key] = client
	}
	return client, err
}

// httpClient takes transport over. The client bounds each answer, and follows no redirect, which would take
// a token to another address.
func (s *Session) httpClient(transport *http.Transport) *http.Client {
	s.adjust(transport)
	s.transports = append(s.transports, transport)
	return &http.Client{
		Transport:     boundedAnswers{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func newTransport() *http.Transport { return http.DefaultTransport.(*http.Transport).Clone() }

type boundedAnswers struct{ next http.RoundTripper }

func (b boundedAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}
