// Package secrets fetches the values of a job's `secrets:` in the manager.
package secrets

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	maxAttempts = 10
	firstWait   = 5 * time.Second
	longestWait = 5 * time.Minute
)

// request is one secret that a job asks for.
type request struct {
	variable string
	file     bool
	vault    vaultSecret
}

// Resolve returns the job's secrets as masked, raw variables, sorted by name. It tries as often as
// SECRETS_RETRIEVAL_ATTEMPTS says. Its errors are *spec.Failure.
func Resolve(ctx context.Context, job *spec.Job) (spec.Variables, error) {
	return resolve(ctx, job, backoff.Sleep)
}

func resolve(ctx context.Context, job *spec.Job, sleep func(context.Context, time.Duration) error) (spec.Variables, error) {
	requests, err := parse(job)
	if err != nil || len(requests) == 0 {
		return nil, err
	}
	attempts, _ := strconv.Atoi(job.Get("SECRETS_RETRIEVAL_ATTEMPTS")) // Anything but a number means one.
	waits := backoff.New(firstWait, longestWait)
	for attempt := 1; ; attempt++ {
		variables, err := fetch(ctx, requests, job.Flag(featureflags.EnableSecretResolvingFailsIfMissing))
		if err == nil || attempt >= min(attempts, maxAttempts) {
			return variables, err
		}
		if !job.Flag(featureflags.UseExponentialBackoffStageRetry) {
			waits.Reset()
		}
		if sleep(ctx, waits.Next()) != nil {
			return nil, err
		}
	}
}

// parse refuses a job with any secret that cannot be had, before a single one is fetched.
func parse(job *spec.Job) ([]request, error) {
	var requests []request
	for _, variable := range slices.Sorted(maps.Keys(job.Secrets)) {
		secret := job.Secrets[variable]
		if name := provider(secret); name != "vault" {
			return nil, spec.Fail(spec.ConfigurationError,
				"secret %s: the provider %q is not supported by this runner, which has only \"vault\"", variable, name)
		}
		r := request{variable: variable, file: string(secret["file"]) != "false"}
		if err := json.Unmarshal(secret["vault"], &r.vault); err != nil {
			return nil, spec.Fail(spec.ConfigurationError, "secret %s: reading its vault settings: %v", variable, err)
		}
		r.vault.expand(job.Expand)
		requests = append(requests, r)
	}
	return requests, nil
}

// provider names the store that holds a secret. Beside the store's key GitLab sends "file", and "token", which
// is the unexpanded name of the ID token.
func provider(secret spec.Secret) string {
	var found string
	for _, name := range slices.Sorted(maps.Keys(secret)) {
		if name != "file" && name != "token" && string(secret[name]) != "null" && found != "vault" {
			found = name
		}
	}
	return found
}

func fetch(ctx context.Context, requests []request, required bool) (spec.Variables, error) {
	sessions := vaultSessions{}
	defer sessions.close()

	var variables spec.Variables
	for _, r := range requests {
		value, found, err := sessions.read(ctx, r.vault)
		if err != nil {
			return nil, spec.Fail(failureReason(err), "secret %s: %s", r.variable, describe(err))
		}
		if !found && required {
			return nil, spec.Fail(spec.ConfigurationError, "secret not found: %s (Vault has no field %q at %s/%s)",
				r.variable, r.vault.Field, r.vault.Engine.Path, r.vault.Path)
		}
		variables = append(variables, spec.Variable{Key: r.variable, Value: value, File: r.file, Masked: true, Raw: true})
	}
	return variables, nil
}
