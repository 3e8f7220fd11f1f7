// Package doctor shows what a config would do in a cluster, and what would stand in its way, before a
// job finds out. It changes nothing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

// Limits on all the checks of one runner against each server. The registry's time is part of the cluster's.
const (
	gitLabTimeout   = 20 * time.Second
	cacheTimeout    = 20 * time.Second
	registryTimeout = 10 * time.Second
	clusterTimeout  = time.Minute
)

// standInID is the system ID where none is saved. GitLab lists a manager for each ID that verifies a
// token, so it is always the same.
const standInID = "s_doctor000000"

// Options says who would run the runner.
type Options struct {
	// SystemID is empty when none is saved.
	SystemID string
	// OwnNamespace is that of the manager's pod, and empty outside one.
	OwnNamespace string
	Network      network.Options
}

// Examine checks an entry against its GitLab, its cluster and its cache, with the credentials that `run` would use.
// Of a refused entry it reports only the faults, since the settings are not what their author meant.
func Examine(ctx context.Context, entry config.Checked, opts Options) Report {
	runner, report := entry.Runner, CheckConfig(entry)
	if !entry.Refused() {
		report = slices.Concat(report, Report{checkToken(ctx, runner, opts)}, checkCluster(ctx, runner, opts), checkCache(ctx, runner))
	}
	for i := range report {
		report[i].Runner = cmp.Or(runner.Name, runner.ShortToken(), "(unnamed)")
	}
	return report
}

// CheckConfig reports the faults of an entry, or of the global keys. One that leaves jobs working is a warning.
func CheckConfig(entry config.Checked) Report {
	var report Report
	for _, problem := range entry.Faults {
		check := warning("config", problem.String()+". "+entry.Effect(problem).Consequence(), "")
		if problem.Severity == config.EntryRefused {
			check.Status = Fault
		}
		report = append(report, check)
	}
	return report
}

func checkToken(ctx context.Context, runner *common.RunnerConfig, opts Options) Check {
	const name, register = "token", "create a runner in GitLab, and give its token to `gitlab-runner register`"
	if runner.Token == "" {
		return fault(name, "the entry has no token", register)
	}
	client, err := network.New(runner, cmp.Or(opts.SystemID, standInID), opts.Network)
	if err != nil {
		return fault(name, err.Error(), "correct url and the tls-*-file keys")
	}
	ctx, cancel := context.WithTimeout(ctx, gitLabTimeout)
	defer cancel()

	identity, err := client.Verify(ctx)
	switch {
	case errors.Is(err, network.ErrForbidden):
		return fault(name, "GitLab refuses the token "+runner.ShortToken()+": it has expired, or its runner was deleted", register)
	case err != nil:
		return fault(name, "cannot ask GitLab: "+err.Error(), "check url, the proxy variables and, for a private CA, tls-ca-file")
	}
	check := passed(name, "GitLab accepts the token %s", runner.ShortToken())
	if !identity.ExpiresAt.IsZero() {
		check.Message += ", which expires at " + identity.ExpiresAt.Format(time.RFC3339)
	}
	if opts.SystemID == "" {
		check.Message += "; no .runner_system_id is saved, so GitLab may list this check as the manager " + standInID
	}
	return check
}

func checkCluster(ctx context.Context, runner *common.RunnerConfig, opts Options) []Check {
	const name, fix = "cluster", "run doctor where the runner runs, or check KUBECONFIG and the keys host, context and bearer_token"
	client, err := cluster.Connect(&runner.Kubernetes)
	if err != nil {
		return []Check{fault(name, err.Error(), fix)}
	}
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()

	permissions, err := checkPermissions(ctx, client.Can, runner, opts.OwnNamespace)
	if err != nil {
		return []Check{fault(name, err.Error(), fix)}
	}
	checks := append([]Check{passed(name, "%s answers", client.Config.Host)}, permissions...)
	systemID := cmp.Or(opts.SystemID, standInID)
	return slices.Concat(checks, checkObjects(ctx, client, runner, systemID), checkPods(ctx, client, runner, systemID),
		checkPrepull(ctx, client, runner, systemID))
}

func passed(name, format string, args ...any) Check {
	return Check{Name: name, Status: OK, Message: fmt.Sprintf(format, args...)}
}

func warning(name, message, fix string) Check {
	return Check{Name: name, Status: Warning, Message: message, Fix: fix}
}

// cannotTell is the warning of a check that has found neither that something works nor that it does not.
func cannotTell(name, question, fix string) Check {
	return warning(name, "cannot tell "+question, fix)
}

func fault(name, message, fix string) Check {
	return Check{Name: name, Status: Fault, Message: message, Fix: fix}
}
