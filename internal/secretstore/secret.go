// Package secretstore reads one secret from the store that a job names: Vault, GitLab Secrets Manager,
// AWS Secrets Manager, GCP Secret Manager or Azure Key Vault.
//
// A job's author chooses every address and name here. So each read is made with the job's own ID token, each
// answer is bounded, and an error quotes an answer only if it has the form of that store's errors.
package secretstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var errNoIDToken = errors.New("the job has no ID token for it; see id_tokens")

// Secret says where one value is kept, and how to log in there.
type Secret interface {
	// prepare expands the job's variables, fills in defaults and checks the result. It makes no call.
	prepare(job *spec.Job) error
	read(ctx context.Context, session *Session) (string, error)
}

// providers is keyed as the entries of a payload's secrets are.
var providers = map[string]func() Secret{
	"vault":                  func() Secret { return new(vaultSecret) },
	"gitlab_secrets_manager": func() Secret { return new(gitlabSecret) },
	"aws_secrets_manager":    func() Secret { return new(awsSecret) },
	"gcp_secret_manager":     func() Secret { return new(gcpSecret) },
	"azure_key_vault":        func() Secret { return new(azureSecret) },
}

// Parse reads one entry of the job's secrets. It makes no call.
func Parse(job *spec.Job, entry spec.Secret) (Secret, error) {
	name := providerOf(entry)
	newSecret, ok := providers[name]
	if !ok {
		return nil, fmt.Errorf("the provider %q is not supported by this runner, which has %s",
			name, strings.Join(slices.Sorted(maps.Keys(providers)), ", "))
	}
	secret := newSecret()
	if err := json.Unmarshal(entry[name], secret); err != nil {
		return nil, fmt.Errorf("reading its %s settings: %w", name, err)
	}
	if err := secret.prepare(job); err != nil {
		return nil, err
	}
	return secret, nil
}

// providerOf names the store that holds a secret. Beside the store's key GitLab sends "file", and "token",
// which is the unexpanded name of the ID token.
func providerOf(entry spec.Secret) string {
	var unknown string
	for _, key := range slices.Sorted(maps.Keys(entry)) {
		switch {
		case key == "file", key == "token", string(entry[key]) == "null":
		case providers[key] != nil:
			return key
		default:
			unknown = key
		}
	}
	return unknown
}

func expand(job *spec.Job, fields ...*string) {
	for _, field := range fields {
		*field = job.Expand(*field)
	}
}
