package commands

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

func newUnregisterCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unregister",
		Short: "Remove runners from GitLab and from the configuration",
		Long: `Remove runners from GitLab and from the configuration.

For a glrt- token only this manager is removed, and the runner stays in GitLab for other managers.
With --all-runners, an entry that GitLab does not remove stays, and the exit status is still 0.`,
		Example: "  gitlab-runner unregister --name arm64\n  gitlab-runner unregister --all-runners",
		Args:    cobra.NoArgs,
	}
	var filter runnerFilter
	path := app.configFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&filter.all, "all-runners", false, "Remove every runner.")
	flags.StringVarP(&filter.name, "name", "n", "", "Remove the runner with this name.")
	flags.StringVarP(&filter.token, "token", "t", "", "Remove the runner with this token.")
	flags.StringVarP(&filter.url, "url", "u", "", "With --token, the GitLab that the runner must belong to.")
	bindEnv(flags, "token", "CI_SERVER_TOKEN")
	bindEnv(flags, "url", "CI_SERVER_URL")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !filter.all && filter.name == "" && filter.token == "" {
			return errors.New("say which runner with --name or --token, or pass --all-runners")
		}
		accounts, err := app.openAccounts(*path)
		if err != nil {
			return err
		}
		runners, err := accounts.pickOne(filter)
		if err != nil {
			return err
		}
		var removed []string
		for _, runner := range runners {
			if accounts.unregister(cmd.Context(), runner) {
				removed = append(removed, runner.Token)
				accounts.removePool(cmd.Context(), runner)
			}
		}
		switch {
		case len(removed) > 0:
			return config.RemoveRunners(*path, removed...)
		case filter.all:
			return nil
		}
		return exitError(1)
	}
	return cmd
}

// unregister reports whether GitLab has removed the runner.
func (a *accounts) unregister(ctx context.Context, runner *common.RunnerConfig) bool {
	client, err := a.client(runner)
	if err == nil {
		err = client.Unregister(ctx)
	}
	if err != nil {
		a.log(runner).Errorf("Unregistering runner from GitLab failed: %v; if GitLab no longer knows it, `verify --delete` removes the entry", err)
		return false
	}
	a.log(runner).Info("Unregistering runner from GitLab succeeded")
	return true
}

// removePool deletes the pause pods that this manager, once stopped, has left for a successor.
func (a *accounts) removePool(ctx context.Context, runner *common.RunnerConfig) {
	if err := autoscaler.RemoveReleased(ctx, runner, a.systemID); err != nil {
		a.log(runner).Warnf("Cannot remove the runner's pause pods: %v", err)
	}
}
