package cache

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/compute/metadata"
	"k8s.io/client-go/util/keyutil"

	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// serviceAccount is a Google identity that can sign.
type serviceAccount struct {
	email  string
	ownKey bool // it signs here, rather than through the IAM API
	sign   func(ctx context.Context, text []byte) ([]byte, error)
}

// googleCredentialsFile has the parts of a credentials file that say who signs.
type googleCredentialsFile struct {
	Type          credentials.CredType `json:"type"`
	ClientEmail   string               `json:"client_email"`
	PrivateKey    string               `json:"private_key"`
	Impersonation string               `json:"service_account_impersonation_url"`
}

func (f googleCredentialsFile) email() string {
	if f.Impersonation == "" {
		return f.ClientEmail
	}
	return strings.TrimSuffix(path.Base(f.Impersonation), ":generateAccessToken")
}

// findAccount prefers the config's key, then CredentialsFile, then the application default credentials,
// of which GKE's workload identity is one.
func (p *gcsProvider) findAccount(ctx context.Context) (*serviceAccount, error) {
	if p.config.PrivateKey != "" && p.config.AccessID != "" {
		return keyAccount(p.config.AccessID, p.config.PrivateKey)
	}

	identity, file, err := p.findCredentials()
	if err != nil {
		return nil, err
	}
	email := cmp.Or(p.config.AccessID, file.email())
	if key := cmp.Or(p.config.PrivateKey, file.PrivateKey); key != "" {
		return keyAccount(email, key)
	}
	if email == "" && file.Type == "" {
		email, err = metadata.EmailWithContext(ctx, "default")
		if err != nil {
			return nil, fmt.Errorf("asking which service account this is: %w", err)
		}
	}
	if !strings.Contains(email, "@") {
		return nil, errors.New("only a service account can sign; bind one to the manager's pod, or name one in cache.gcs.AccessID")
	}
	return iamAccount("https://iamcredentials."+p.domain, email, identity), nil
}

// findCredentials returns no token provider for a file that holds a key, which needs none.
func (p *gcsProvider) findCredentials() (auth.TokenProvider, googleCredentialsFile, error) {
	var file googleCredentialsFile
	options := &credentials.DetectOptions{
		Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}, UniverseDomain: p.config.UniverseDomain,
	}
	if p.config.CredentialsFile == "" {
		identity, err := credentials.DetectDefault(options)
		if err == nil && len(identity.JSON()) > 0 {
			err = json.Unmarshal(identity.JSON(), &file)
		}
		return identity, file, err
	}

	content, err := textfile.Read(p.config.CredentialsFile)
	if err == nil {
		err = json.Unmarshal(content, &file)
	}
	var identity auth.TokenProvider
	if err == nil && file.PrivateKey == "" {
		identity, err = credentials.NewCredentialsFromJSON(file.Type, content, options)
	}
	if err != nil {
		return nil, file, fmt.Errorf("cache.gcs.CredentialsFile: %w", err)
	}
	return identity, file, nil
}

func keyAccount(email, pem string) (*serviceAccount, error) {
	// A key copied out of its JSON file into a variable or a literal string keeps its line ends escaped.
	parsed, err := keyutil.ParsePrivateKeyPEM([]byte(strings.ReplaceAll(pem, `\n`, "\n")))
	key, ok := parsed.(*rsa.PrivateKey)
	if err != nil || !ok {
		return nil, fmt.Errorf("the private key of %s is not an RSA key in PEM form", email)
	}
	return &serviceAccount{email: email, ownKey: true, sign: func(_ context.Context, text []byte) ([]byte, error) {
		digest := sha256.Sum256(text)
		return rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
	}}, nil
}

// iamAccount has Google sign. The identity needs iam.serviceAccounts.signBlob on the account.
func iamAccount(api, email string, identity auth.TokenProvider) *serviceAccount {
	address := api + "/v1/projects/-/serviceAccounts/" + url.PathEscape(email) + ":signBlob"
	return &serviceAccount{email: email, sign: func(ctx context.Context, text []byte) ([]byte, error) {
		token, err := identity.Token(ctx)
		if err != nil {
			return nil, fmt.Errorf("getting an access token: %w", err)
		}
		return signBlob(ctx, address, token.Value, text)
	}}
}

func signBlob(ctx context.Context, address, token string, text []byte) ([]byte, error) {
	body, err := json.Marshal(map[string][]byte{"payload": text})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	var answer struct {
		SignedBlob []byte `json:"signedBlob"`
		Error      struct {
			Message string `json:"message"`
		} `json:"error"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer) != nil || len(answer.SignedBlob) == 0 {
		return nil, fmt.Errorf("IAM answered signBlob with %s: %s", response.Status, cmp.Or(answer.Error.Message, "no signature"))
	}
	return answer.SignedBlob, nil
}
