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
		Short: "Draw the coming week's pause pods, and what they will hold",
		Long: `Draw the size of the pool of pause pods by day and hour, with the pod, CPU and memory hours that
it will hold, and its present state if the cluster can be reached. It changes nothing.`,
		Example: `  gitlab-runner pool --config config.toml
  gitlab-runner pool --name arm64 --jobs 20 --offline`,
		Args: cobra.NoArgs,
	}
	path := app.configFlag(cmd)
	name := cmd.Flags().StringP("name", "n", "", "Only the runner with this `name`.")
	jobs := cmd.Flags().Uint16("jobs", 0, "Suppose that this `number` of jobs is always running, to see scale_factor at work.")
	offline := cmd.Flags().Bool("offline", false, "Do not ask the cluster.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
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
