package commands

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/plural"
)

func newVerifyCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Ask GitLab whether it accepts the runners' tokens",
		Long: `Ask GitLab whether it accepts the runners' tokens.

The exit status is 1 if GitLab refuses a token. It is 0 if GitLab cannot be reached, which says
nothing about the token.`,
		Example: "  gitlab-runner verify\n  gitlab-runner verify --name arm64 --delete",
		Args:    cobra.NoArgs,
	}
	var filter runnerFilter
	path := app.configFlag(cmd)
	cmd.Flags().StringVarP(&filter.name, "name", "n", "", "Check only the runners with this name.")
	cmd.Flags().StringVarP(&filter.token, "token", "t", "", "Check only the runner with this token.")
	cmd.Flags().StringVarP(&filter.url, "url", "u", "", "With --token, the GitLab that the runner must belong to.")
	remove := cmd.Flags().Bool("delete", false, "Remove the runners that GitLab refuses from the configuration.")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		accounts, err := app.openAccounts(*path)
		if err != nil {
			return err
		}
		filter.all = filter == runnerFilter{}
		runners, err := accounts.pick(filter)
		if err != nil {
			return err
		}
		if len(runners) == 0 {
			app.log.Warnf("%s has no runner with a token", *path)
		}
		refused := accounts.verify(cmd.Context(), runners)
		if len(refused) == 0 {
			return nil
		}
		if !*remove {
			return exitError(1)
		}
		if err := config.RemoveRunners(*path, refused...); err != nil {
			return err
		}
		app.log.Infof("Removed %s from %s", plural.Count(len(refused), "runner"), *path)
		return nil
	}
	return cmd
}

// verify returns the tokens that GitLab refuses. The Helm chart's liveness probe looks for "is valid"
// or "is alive" in the log.
func (a *accounts) verify(ctx context.Context, runners []*common.RunnerConfig) (refused []string) {
	for _, runner := range runners {
		client, err := a.client(runner)
		if err == nil {
			_, err = client.Verify(ctx)
		}
		switch log := a.log(runner); {
		case errors.Is(err, network.ErrForbidden):
			log.Errorf("Verifying runner... is removed: %v", explainRefusal(err))
			refused = append(refused, runner.Token)
		case err != nil:
			log.Errorf("Verifying runner... failed: %v", err)
		case common.IsAuthenticationToken(runner.Token):
			log.Info("Verifying runner... is valid")
		default:
			log.Info("Verifying runner... is alive")
		}
	}
	return refused
}
