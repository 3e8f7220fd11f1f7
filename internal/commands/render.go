package commands

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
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
		opts.SystemID, _ = config.ReadSystemID(*path)
		opts.Now = time.Now()
		return app.eachRunner(*path, *name, func(runner *common.RunnerConfig) error {
			return render.Write(cmd.OutOrStdout(), runner, opts)
		})
	}
	return cmd
}
