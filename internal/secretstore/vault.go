package secretstore

import (
	"context"
	"fmt"
	"net/url"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/vault/auth_methods"
	_ "gitlab.com/gitlab-org/gitlab-runner/helpers/vault/auth_methods/jwt" // "jwt"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/vault/secret_engines"
	_ "gitlab.com/gitlab-org/gitlab-runner/helpers/vault/secret_engines/generic" // "generic" and "kv-v1"
	_ "gitlab.com/gitlab-org/gitlab-runner/helpers/vault/secret_engines/kv_v2"   // "kv-v2"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

type vaultSecret struct {
	Server vaultServer `json:"server"`
	Engine vaultMount  `json:"engine"`
	Path   string      `json:"path"`
	Field  string      `json:"field"`
}

type vaultServer struct {
	URL       string `json:"url"`
	Namespace string `json:"namespace"`
	Auth      struct {
		vaultMount

		Data struct {
			JWT  string `json:"jwt"`
			Role string `json:"role"`
		} `json:"data"`
	} `json:"auth"`
}

// vaultMount is a kind of auth method or secrets engine, and where it is mounted.
type vaultMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

func (s *vaultSecret) prepare(job *spec.Job) error {
	auth := &s.Server.Auth
	expand(job, &s.Server.URL, &s.Server.Namespace, &auth.Name, &auth.Path, &auth.Data.JWT, &auth.Data.Role,
		&s.Engine.Name, &s.Engine.Path, &s.Path, &s.Field)
	switch {
	case !isHTTP(s.Server.URL):
		return fmt.Errorf("the Vault address %q is not an http or https URL; see VAULT_SERVER_URL", s.Server.URL)
	case auth.Data.JWT == "":
		return errNoIDToken
	}
	return s.Engine.checkEngine()
}

func (s *vaultSecret) read(ctx context.Context, session *Session) (string, error) {
	client, err := clientFor(session, s.Server, func() (*vaultClient, error) { return s.Server.logIn(ctx, session) })
	if err != nil {
		return "", fmt.Errorf("logging in to Vault: %w", err)
	}
	fields, err := s.Engine.get(client, s.Path)
	if err != nil {
		return "", err
	}
	if fields[s.Field] == nil {
		return "", &MissingError{fmt.Sprintf("Vault has no field %q at %s/%s", s.Field, s.Engine.Path, s.Path)}
	}
	return fmt.Sprint(fields[s.Field]), nil
}

func (s vaultServer) logIn(ctx context.Context, session *Session) (*vaultClient, error) {
	newMethod, err := auth_methods.GetFactory(s.Auth.Name)
	if err != nil {
		return nil, fmt.Errorf("the auth method %q is not supported, only jwt", s.Auth.Name)
	}
	method, err := newMethod(s.Auth.Path, auth_methods.Data{"jwt": s.Auth.Data.JWT, "role": s.Auth.Data.Role})
	if err != nil {
		return nil, err
	}
	client, err := newVaultClient(ctx, session, s.URL)
	if err != nil {
		return nil, err
	}
	if s.Namespace != "" {
		client.api.SetNamespace(s.Namespace)
	}
	return client, client.Authenticate(method)
}

func (m vaultMount) checkEngine() error {
	if _, err := secret_engines.GetFactory(m.Name); err != nil {
		return fmt.Errorf("the engine %q is none of kv-v2, kv-v1 and generic", m.Name)
	}
	return nil
}

// get returns the fields at a path of a secrets engine, or nil if nothing is there.
func (m vaultMount) get(client *vaultClient, path string) (map[string]any, error) {
	newEngine, err := secret_engines.GetFactory(m.Name)
	if err != nil {
		return nil, err
	}
	return newEngine(client, m.Path).Get(path)
}

func isHTTP(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}
