package secrets

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/openbao/openbao/api/v2"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/vault"
)

// maxAnswer bounds what a server of the job's choosing can make the manager hold.
const maxAnswer = 4 << 20

// vaultClient serves upstream's auth methods and engines. Unlike upstream's client it stops when the job
// does, reads each path once, and never sends the manager's own VAULT_TOKEN.
type vaultClient struct {
	ctx              context.Context // vault.Client's methods take none.
	api              *api.Client
	closeConnections func()

	// read keeps answers, so that the user name and the password of a dynamic secret belong together.
	read map[string]vaultResult
}

func newVaultClient(ctx context.Context, server vaultServer) (*vaultClient, error) {
	if address, err := url.Parse(server.URL); err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, fmt.Errorf("the Vault address %q is not an http or https URL; see VAULT_SERVER_URL", server.URL)
	}
	defaults := api.DefaultConfig() // VAULT_CACERT and the like
	if defaults.Error != nil {
		return nil, fmt.Errorf("reading the manager's Vault settings: %w", defaults.Error)
	}
	bounded := *defaults.HttpClient
	bounded.Transport = boundedAnswers{bounded.Transport}
	client, err := api.NewClient(&api.Config{Address: server.URL, HttpClient: &bounded, Timeout: defaults.Timeout})
	if err != nil {
		return nil, err
	}
	client.ClearToken()
	client.ClearNamespace()
	if server.Namespace != "" {
		client.SetNamespace(server.Namespace)
	}
	return &vaultClient{ctx: ctx, api: client, closeConnections: defaults.HttpClient.CloseIdleConnections, read: map[string]vaultResult{}}, nil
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
	return vaultResult{secret}, err
}

func (c *vaultClient) Read(path string) (vault.Result, error) {
	if _, ok := c.read[path]; !ok {
		secret, err := c.api.Logical().ReadWithContext(c.ctx, path)
		if err != nil {
			return nil, err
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

type boundedAnswers struct{ next http.RoundTripper }

func (b boundedAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}
