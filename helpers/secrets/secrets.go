// Package secrets fetches the values of a job's `secrets:` in the manager.
package secrets

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/secretstore"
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
	secret   secretstore.Secret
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
		entry := job.Secrets[variable]
		secret, err := secretstore.Parse(job, entry)
		if err != nil {
			return nil, spec.Fail(spec.ConfigurationError, "secret %s: %v", variable, err)
		}
		requests = append(requests, request{variable: variable, file: string(entry["file"]) != "false", secret: secret})
	}
	return requests, nil
}

func fetch(ctx context.Context, requests []request, required bool) (spec.Variables, error) {
	session := secretstore.NewSession()
	defer session.Close()

	var variables spec.Variables
	for _, r := range requests {
		value, err := session.Read(ctx, r.secret)
		missing, isMissing := errors.AsType[*secretstore.MissingError](err)
		switch {
		case isMissing && required:
			return nil, spec.Fail(spec.ConfigurationError, "secret not found: %s (%v)", r.variable, missing)
		case err != nil && !isMissing:
			return nil, spec.Fail(secretstore.FailureReason(err), "secret %s: %v", r.variable, err)
		}
		variables = append(variables, spec.Variable{Key: r.variable, Value: value, File: r.file, Masked: true, Raw: true})
	}
	return variables, nil
}
