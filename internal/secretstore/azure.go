package secretstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azsecrets"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// azureSecret is kept in Azure Key Vault.
type azureSecret struct {
	Name    string      `json:"name"`
	Version string      `json:"version"`
	Server  azureServer `json:"server"`
}

type azureServer struct {
	URL      string `json:"url"`
	TenantID string `json:"tenant_id"`
	ClientID string `json:"client_id"`
	JWT      string `json:"jwt"`
}

func (s *azureSecret) prepare(job *spec.Job) error {
	server := &s.Server
	expand(job, &s.Name, &s.Version, &server.URL, &server.TenantID, &server.ClientID, &server.JWT)
	switch {
	case s.Name == "":
		return errors.New("its name is empty")
	case !isHTTP(server.URL) || !strings.HasPrefix(strings.ToLower(server.URL), "https:"):
		return fmt.Errorf("the Key Vault address %q is not an https URL; see AZURE_KEY_VAULT_SERVER_URL", server.URL)
	case server.TenantID == "" || server.ClientID == "":
		return errors.New("it needs AZURE_TENANT_ID and AZURE_CLIENT_ID")
	case server.JWT == "":
		return errNoIDToken
	}
	return nil
}

func (s *azureSecret) read(ctx context.Context, session *Session) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, cloudTimeout)
	defer cancel()
	client, err := clientFor(session, s.Server, func() (*azsecrets.Client, error) { return s.Server.connect(session) })
	if err != nil {
		return "", fmt.Errorf("logging in to Azure: %w", err)
	}
	value, err := s.get(ctx, client)
	if failed, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok {
		return "", fmt.Errorf("logging in to Azure: %w", entraError(failed))
	}
	if err != nil {
		return "", fmt.Errorf("reading %q from Azure Key Vault: %w", s.Name, keyVaultError(err))
	}
	if value == nil {
		return "", &MissingError{fmt.Sprintf("Azure Key Vault sent no value for %q", s.Name)}
	}
	return *value, nil
}

func (s *azureSecret) get(ctx context.Context, client *azsecrets.Client) (value *string, err error) {
	// The SDK panics on a challenge whose authorization URL has no tenant, and the job chooses the server.
	defer func() {
		if recover() != nil {
			err = errors.New("the server's answer is not one that a Key Vault gives")
		}
	}()
	answer, err := client.GetSecret(ctx, s.Name, s.Version, nil)
	return answer.Value, err
}

// connect makes no call: the client logs in when the vault challenges it. The SDK takes a challenge only for
// the job's tenant and for the vault's own domain, and it sends the ID token to Entra ID alone.
func (s azureServer) connect(session *Session) (*azsecrets.Client, error) {
	options := azcore.ClientOptions{Transport: session.httpClient(newTransport())}
	credential, err := azidentity.NewClientAssertionCredential(s.TenantID, s.ClientID,
		func(context.Context) (string, error) { return s.JWT, nil },
		&azidentity.ClientAssertionCredentialOptions{ClientOptions: options})
	if err != nil {
		return nil, err
	}
	return azsecrets.NewClient(s.URL, credential, &azsecrets.ClientOptions{ClientOptions: options})
}

func entraError(failed *azidentity.AuthenticationFailedError) error {
	if failed.RawResponse == nil {
		// Entra ID has not answered, and the SDK keeps only the text of the cause.
		return outage{errors.New(oneLine(failed.Error()))}
	}
	body, _ := runtime.Payload(failed.RawResponse) // Without the body there is still the status.
	return &refusal{status: failed.RawResponse.StatusCode, reason: oauthReason(body)}
}

func keyVaultError(err error) error {
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return err
	}
	r := &refusal{status: answer.StatusCode}
	var fault struct {
		Error struct{ Code, Message string }
	}
	body, _ := runtime.Payload(answer.RawResponse) // Without the body there is still the status.
	if json.Unmarshal(body, &fault) == nil && fault.Error.Code != "" {
		r.reason = fault.Error.Code + ": " + fault.Error.Message
	}
	return r
}
