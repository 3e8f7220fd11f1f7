package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

func newResetTokenCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset-token",
		Short: "Trade a runner's token for a new one, and save it",
		Long: `Trade a runner's token for a new one, and save it in the configuration.

The old token stops working at once, also for any other manager that uses it.`,
		Example: "  gitlab-runner reset-token --name arm64\n  gitlab-runner reset-token --url https://gitlab.com --id 42 --pat glpat-...",
		Args:    cobra.NoArgs,
	}
	var filter runnerFilter
	path := app.configFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&filter.all, "all-runners", false, "Reset the token of every runner.")
	flags.StringVarP(&filter.name, "name", "n", "", "Reset the token of the runner with this name.")
	flags.Int64VarP(&filter.id, "id", "i", 0, "Reset the token of the runner with this ID.")
	flags.StringVarP(&filter.url, "url", "u", "", "With --id, the GitLab that the runner must belong to.")
	pat := flags.String("pat", "", "Personal access `token` to act with, as when the runner's own has expired.")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !filter.all && filter.name == "" && filter.id == 0 {
			return errors.New("say which runner with --name, or with --url and --id, or pass --all-runners")
		}
		accounts, err := app.openAccounts(*path)
		if err != nil {
			return err
		}
		runners, err := accounts.pickOne(filter)
		for _, runner := range runners {
			if failure := accounts.resetToken(cmd.Context(), runner, *path, *pat, cmd.OutOrStdout()); failure != nil {
				accounts.log(runner).Errorf("Resetting the runner's token failed: %v", failure)
				err = exitError(1)
			} else {
				accounts.log(runner).Info("Resetting the runner's token succeeded")
			}
		}
		return err
	}
	return cmd
}

func (a *accounts) resetToken(ctx context.Context, runner *common.RunnerConfig, path, pat string, out io.Writer) error {
	if pat != "" && runner.ID == 0 {
		return errors.New("--pat needs the runner's id in its entry")
	}
	if err := config.CanSaveToken(path, runner.Token); err != nil {
		return err
	}
	client, err := a.client(runner)
	if err != nil {
		return err
	}
	var identity network.Identity
	if pat != "" {
		identity, err = client.ResetTokenWithPAT(ctx, pat)
	} else {
		identity, err = client.ResetToken(ctx)
	}
	if err != nil {
		return err
	}
	token := config.Token{Value: identity.Token, ObtainedAt: time.Now(), ExpiresAt: identity.ExpiresAt}
	if err := config.SaveToken(path, runner.Token, token); err != nil {
		// The old token is dead by now, and this is the only copy of the new one.
		fmt.Fprintln(out, token.Value)
		return fmt.Errorf("%w; the new token is on standard output, so put it in the file yourself", err)
	}
	return nil
}
