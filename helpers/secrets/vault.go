package secrets

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/openbao/openbao/api/v2"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/vault"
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

func (s *vaultSecret) expand(expand func(string) string) {
	auth := &s.Server.Auth
	for _, field := range []*string{
		&s.Server.URL, &s.Server.Namespace, &auth.Name, &auth.Path, &auth.Data.JWT, &auth.Data.Role,
		&s.Engine.Name, &s.Engine.Path, &s.Path, &s.Field,
	} {
		*field = expand(*field)
	}
}

// vaultSessions logs in once for each server and identity, however many secrets a job has.
type vaultSessions map[vaultServer]*vaultClient

func (v vaultSessions) read(ctx context.Context, secret vaultSecret) (value string, found bool, err error) {
	newEngine, err := secret_engines.GetFactory(secret.Engine.Name)
	if err != nil {
		return "", false, fmt.Errorf("the Vault engine %q is none of kv-v2, kv-v1 and generic", secret.Engine.Name)
	}
	client, ok := v[secret.Server]
	if !ok {
		if client, err = newVaultClient(ctx, secret.Server); err != nil {
			return "", false, err
		}
		v[secret.Server] = client
		if err := logIn(client, secret.Server); err != nil {
			return "", false, fmt.Errorf("logging in to Vault: %w", err)
		}
	}
	fields, err := newEngine(client, secret.Engine.Path).Get(secret.Path)
	if err != nil || fields[secret.Field] == nil {
		return "", false, err
	}
	return fmt.Sprint(fields[secret.Field]), true, nil
}

func (v vaultSessions) close() {
	for _, client := range v {
		client.closeConnections()
	}
}

func logIn(client vault.Client, server vaultServer) error {
	newMethod, err := auth_methods.GetFactory(server.Auth.Name)
	if err != nil {
		return fmt.Errorf("the auth method %q is not supported, only jwt", server.Auth.Name)
	}
	if server.Auth.Data.JWT == "" {
		return errors.New("the job has no ID token for it; see id_tokens")
	}
	method, err := newMethod(server.Auth.Path, auth_methods.Data{"jwt": server.Auth.Data.JWT, "role": server.Auth.Data.Role})
	if err != nil {
		return err
	}
	return client.Authenticate(method)
}

// failureReason tells a Vault that is in trouble, which a retry may escape, from a job that asks wrongly.
func failureReason(err error) spec.FailureReason {
	if refusal, ok := errors.AsType[*api.ResponseError](err); ok {
		if refusal.StatusCode >= http.StatusInternalServerError || refusal.StatusCode == http.StatusTooManyRequests {
			return spec.DependencyFailure
		}
		return spec.ConfigurationError
	}
	if _, ok := errors.AsType[*url.Error](err); ok || errors.Is(err, context.DeadlineExceeded) {
		return spec.DependencyFailure
	}
	return spec.ConfigurationError
}

// describe puts err on one line. It quotes only an answer in Vault's own form: the job chose the address,
// and must not get to read other servers through the manager.
func describe(err error) string {
	refusal, ok := errors.AsType[*api.ResponseError](err)
	if !ok {
		return err.Error()
	}
	text := fmt.Sprintf("%s %s: status code %d", refusal.HTTPMethod, refusal.URL, refusal.StatusCode)
	if !refusal.RawError && len(refusal.Errors) > 0 {
		text += ": " + strings.Join(strings.Fields(strings.Join(refusal.Errors, ", ")), " ")
	}
	return text
}
