package commands

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/render"
)

func newRenderCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "render",
		Short: "Print the job pod and the pause Deployment that the configuration gives",
		Long: `Print, as YAML, the pod of a made-up job that asks for nothing, and the Deployment of pause pods.
It needs no cluster and no token, so it also takes a registration template.`,
		Example: `  gitlab-runner render --config config.toml
  gitlab-runner render --name arm64 --full | kubectl create --dry-run=server -f -`,
		Args: cobra.NoArgs,
	}
	path := app.configFlag(cmd)
	name := cmd.Flags().StringP("name", "n", "", "Only the runner with this `name`.")
	var opts render.Options
	cmd.Flags().BoolVar(&opts.Full, "full", false, "Also print the driver's scripts.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		runners, _, err := app.loadRunners(*path, *name)
		if err != nil {
			return err
		}
		opts.SystemID, _ = config.ReadSystemID(*path)
		opts.Now = time.Now()
		for _, runner := range runners {
			if err := render.Write(cmd.OutOrStdout(), runner, opts); err != nil {
				return fmt.Errorf("runner %q: %w", runner.Name, err)
			}
		}
		return nil
	}
	return cmd
}
