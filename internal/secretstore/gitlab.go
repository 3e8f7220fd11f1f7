package secretstore

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// gitlabSecret is kept in GitLab Secrets Manager, which is an OpenBao server.
type gitlabSecret struct {
	Server gitlabServer `json:"server"`
	Engine vaultMount   `json:"engine"`
	Path   string       `json:"path"`
	Field  string       `json:"field"`
}

type gitlabServer struct {
	URL  string `json:"url"`
	Auth struct {
		JWT  string `json:"jwt"`
		Role string `json:"role"`
		Path string `json:"path"`
		// Mount is what older versions of GitLab send in place of Path.
		Mount string `json:"auth_mount"`
	} `json:"inline_auth"`
}

// prepare expands no variable, because GitLab writes all of these fields itself.
func (s *gitlabSecret) prepare(*spec.Job) error {
	auth := &s.Server.Auth
	if auth.Path == "" {
		auth.Path = path.Join("auth", auth.Mount, "login")
	}
	if !isHTTP(s.Server.URL) || auth.JWT == "" || auth.Role == "" {
		return errors.New("GitLab sent no server or no login for its Secrets Manager; check that it is turned on for the project")
	}
	return s.Engine.checkEngine()
}

func (s *gitlabSecret) read(ctx context.Context, session *Session) (string, error) {
	client, err := clientFor(session, s.Server, func() (*vaultClient, error) { return s.Server.connect(ctx, session) })
	if err != nil {
		return "", err
	}
	fields, err := s.Engine.get(client, s.Path)
	if err != nil {
		return "", err
	}
	if fields == nil {
		return "", &MissingError{"GitLab Secrets Manager has nothing at " + s.Path}
	}
	value, ok := fields[s.Field].(string)
	if !ok {
		return "", fmt.Errorf("GitLab Secrets Manager has no text in the field %q at %s", s.Field, s.Path)
	}
	return value, nil
}

func (s gitlabServer) connect(ctx context.Context, session *Session) (*vaultClient, error) {
	client, err := newVaultClient(ctx, session, s.URL)
	if err != nil {
		return nil, err
	}
	return client, client.authenticateInline(s.Auth.Path, s.Auth.Role, s.Auth.JWT)
}
