package doctor

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/cache"
	"github.com/gitlabrunner/gitlab-runner/helpers/cacheclient"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// checkCache signs as the manager would, and reads as the helper would. It writes nothing.
func checkCache(ctx context.Context, runner *common.RunnerConfig) []Check {
	const name = "cache"
	if runner.Cache.Type == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cacheTimeout)
	defer cancel()

	switch err := probeCache(ctx, runner); {
	case errors.Is(err, cacheclient.ErrUnclear):
		return []Check{cannotTell(name, "whether caches can be read: "+err.Error(), "check the store's address, and let the runner's identity list the bucket")}
	case err != nil:
		return []Check{fault(name, "cannot be used: "+err.Error(),
			"correct the address, the bucket or the credentials in [runners.cache], or run doctor where the runner runs")}
	}
	return []Check{passed(name, "the store takes a signed read from here; a write, and the way from a job's pod, have not been tried")}
}

func probeCache(ctx context.Context, runner *common.RunnerConfig) error {
	store, storeErr := cache.NewStore(runner, nil)
	job, jobErr := spec.TypicalJob(runner)
	if err := errors.Join(storeErr, jobErr); err != nil {
		return err
	}
	signer, key := store.ForJob(job), "doctor-"+rand.Text()
	link, err := signer.Download(ctx, key)
	if err != nil {
		return err
	}
	// An upload may be signed under another role.
	if _, err := signer.Upload(ctx, key, nil); err != nil {
		return err
	}
	return cacheclient.Probe(ctx, link)
}
