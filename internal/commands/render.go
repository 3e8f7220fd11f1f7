package commands

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/doctor"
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
	var opts doctor.RenderOptions
	cmd.Flags().BoolVar(&opts.Full, "full", false, "Also print the driver's scripts and the FF_ variables.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		runners, _, err := app.loadRunners(*path, *name)
		if err != nil {
			return err
		}
		opts.SystemID, _ = config.ReadSystemID(*path)
		opts.Now = time.Now()
		for _, runner := range runners {
			if err := doctor.Render(cmd.OutOrStdout(), runner, opts); err != nil {
				return fmt.Errorf("runner %q: %w", runner.Name, err)
			}
		}
		return nil
	}
	return cmd
}

// loadRunners returns a file's Kubernetes entries, with or without a token, or only the one with that name.
func (a *app) loadRunners(path, name string) ([]*common.RunnerConfig, *common.Config, error) {
	loaded, err := a.loadForReport(path)
	if err != nil {
		return nil, nil, err
	}
	var runners []*common.RunnerConfig
	for _, runner := range loaded.All {
		if _, reason := config.WhySkipped(runner); reason == "" {
			runners = append(runners, runner)
		}
	}
	if name == "" && len(runners) > 0 {
		return runners, loaded.Config, nil
	}
	runner, err := a.selectRunner(loaded, name)
	return []*common.RunnerConfig{runner}, loaded.Config, err
}
