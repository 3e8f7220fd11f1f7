package secretstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/openbao/openbao/api/v2"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/vault"
)

// vaultClient serves upstream's auth methods and engines. Unlike upstream's client it stops when the job
// does, reads each path once, and never sends the manager's own VAULT_TOKEN.
type vaultClient struct {
	ctx context.Context // vault.Client's methods take none.
	api *api.Client

	// read keeps answers, so that the user name and the password of a dynamic secret belong together.
	read map[string]vaultResult
}

func newVaultClient(ctx context.Context, session *Session, address string) (*vaultClient, error) {
	defaults := api.DefaultConfig() // VAULT_CACERT and the like
	if defaults.Error != nil {
		return nil, fmt.Errorf("reading the manager's Vault settings: %w", defaults.Error)
	}
	transport := defaults.HttpClient.Transport.(*http.Transport)
	// VAULT_CLIENT_CERT is a credential of the manager, so only the server that the operator names sees it.
	if strings.TrimSuffix(address, "/") != strings.TrimSuffix(api.ReadBaoVariable(api.EnvVaultAddress), "/") {
		transport.TLSClientConfig.GetClientCertificate = nil
	}
	client, err := api.NewClient(&api.Config{
		Address: address, HttpClient: session.httpClient(transport), Timeout: defaults.Timeout, DisableEnvironment: true,
	})
	if err != nil {
		return nil, err
	}
	return &vaultClient{ctx: ctx, api: client, read: map[string]vaultResult{}}, nil
}

// authenticateInline has each request carry the login, so that OpenBao stores no token.
func (c *vaultClient) authenticateInline(path, role, jwt string) error {
	client, err := c.api.WithInlineAuth(path, map[string]any{"role": role, "jwt": jwt})
	if err != nil {
		return err
	}
	client.ClearNamespace() // The new client has read the manager's VAULT_NAMESPACE.
	c.api = client
	return nil
}

func (c *vaultClient) Authenticate(method vault.AuthMethod) error {
	if err := method.Authenticate(c); err != nil {
		return err
	}
	c.api.SetToken(method.Token())
	return nil
}

func (c *vaultClient) Write(path string, data map[string]any) (vault.Result, error) {
	secret, err := c.api.Logical().WriteWithContext(c.ctx, path, data)
	if isCertificateLogin(secret) {
		return nil, fmt.Errorf("%s logs in with the manager's client certificate, not with the job's ID token; see VAULT_AUTH_PATH", path)
	}
	return vaultResult{secret}, vaultError(err)
}

// isCertificateLogin recognizes the answer of Vault's cert auth method. The job chooses the login's path, and
// that method ignores the ID token and goes by the connection's certificate, which is the manager's.
func isCertificateLogin(answer *api.Secret) bool {
	if answer == nil || answer.Auth == nil {
		return false
	}
	_, hasName := answer.Auth.Metadata["cert_name"]
	_, hasAuthority := answer.Auth.Metadata["authority_key_id"]
	return hasName && hasAuthority
}

func (c *vaultClient) Read(path string) (vault.Result, error) {
	if _, ok := c.read[path]; !ok {
		secret, err := c.api.Logical().ReadWithContext(c.ctx, path)
		if err != nil {
			return nil, vaultError(err)
		}
		c.read[path] = vaultResult{secret}
	}
	return c.read[path], nil
}

func (c *vaultClient) Delete(string) error { return errors.ErrUnsupported }

// vaultResult holds nil for a path with nothing at it.
type vaultResult struct{ secret *api.Secret }

func (r vaultResult) Data() map[string]any {
	if r.secret == nil {
		return nil
	}
	return r.secret.Data
}

func (r vaultResult) TokenID() (string, error) {
	if r.secret == nil {
		return "", vault.ErrNoResult
	}
	return r.secret.TokenID()
}

func vaultError(err error) error {
	answer, ok := errors.AsType[*api.ResponseError](err)
	if !ok {
		return err
	}
	r := &refusal{status: answer.StatusCode}
	if !answer.RawError {
		r.reason = strings.Join(answer.Errors, ", ")
	}
	return fmt.Errorf("%s %s: %w", answer.HTTPMethod, answer.URL, r)
}
