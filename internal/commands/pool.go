package commands

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/poolview"
)

func newPoolCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pool",
		Short: "Draw the coming week's pause pods, or size the pool from past jobs",
		Long: `Draw the size of the pool of pause pods by day and hour, with the pod, CPU and memory hours that
it will hold, and its present state if the cluster can be reached. It changes nothing.

With --replay, play past jobs through the pool's sizing rules instead, and compare policies by the share
of jobs that start warm, the wait, and the idle hours. The jobs come from the manager's JSON log, from a
CSV file with the columns start and duration_s, or from GitLab. It needs no cluster and no configuration.`,
		Example: `  gitlab-runner pool --config config.toml
  gitlab-runner pool --name arm64 --jobs 20 --offline
  gitlab-runner pool --replay jobs.csv --node-boot 2m --warm 90
  gitlab-runner pool --replay https://gitlab.example.com --runner-id 42 --json`,
		Args: cobra.NoArgs,
	}
	path := app.configFlag(cmd)
	name := cmd.Flags().StringP("name", "n", "", "Only the runner with this `name`.")
	jobs := cmd.Flags().Uint16("jobs", 0, "Suppose that this `number` of jobs is always running, to see scale_factor at work.")
	offline := cmd.Flags().Bool("offline", false, "Do not ask the cluster.")
	replay := newReplayFlags()
	cmd.Flags().AddFlagSet(replay.set)
	cmd.MarkFlagsMutuallyExclusive("replay", "jobs")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := replay.check(); err != nil {
			return err
		}
		if replay.source != "" {
			return app.replayPool(cmd, replay, *path, *name)
		}
		return app.eachRunner(*path, *name, func(runner *common.RunnerConfig) error {
			week, err := poolview.Week(runner, int(*jobs), time.Now())
			if err != nil {
				return err
			}
			fmt.Fprint(cmd.OutOrStdout(), week)
			if !*offline && runner.Token != "" {
				fmt.Fprint(cmd.OutOrStdout(), poolview.Live(cmd.Context(), runner, time.Now()))
			}
			fmt.Fprintln(cmd.OutOrStdout())
			return nil
		})
	}
	return cmd
}
