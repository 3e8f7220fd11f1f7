package commands

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/doctor"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

func newDoctorCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the token, the permissions, admission, the helper image and the cache",
		Long: `Check each runner against GitLab and its cluster: the token, the permissions that its settings need,
a server-side dry run of each kind of object that it makes, where its pods may run, its pull Secrets, its
helper image's architecture and its cache. It changes nothing, and exits with 1 if it finds a fault. What
it cannot tell is a warning. Run it with the runner's own credentials.`,
		Example: `  gitlab-runner doctor
  kubectl exec deploy/gitlab-runner -- gitlab-runner doctor --json`,
		Args: cobra.NoArgs,
	}
	path := app.configFlag(cmd)
	name := cmd.Flags().StringP("name", "n", "", "Only the runner with this `name`.")
	asJSON := cmd.Flags().Bool("json", false, "Print the report as JSON.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := app.examine(cmd.Context(), *path, *name)
		write := report.WriteText
		if *asJSON {
			write = report.WriteJSON
		}
		if err := write(cmd.OutOrStdout()); err != nil || report.Healthy() {
			return err
		}
		return exitError(1)
	}
	return cmd
}

// examine reports a config that does not load like any other fault, so that --json always gives JSON.
func (a *app) examine(ctx context.Context, path, name string) doctor.Report {
	entries, loaded, err := a.loadEntries(path, name)
	if err != nil {
		return doctor.Report{{Name: "config", Status: doctor.Fault, Message: err.Error()}}
	}
	opts := doctor.Options{
		OwnNamespace: managerpod.Self().Namespace,
		Network:      network.Options{Labels: loaded.Config.Labels, CertsDir: config.CertsDir(), Log: a.log},
	}
	if id, saved := config.ReadSystemID(path); saved {
		opts.SystemID = id
	}
	report := doctor.CheckConfig(config.Checked{Faults: loaded.GlobalFaults})
	for _, entry := range entries {
		report = append(report, doctor.Examine(ctx, entry, opts)...)
	}
	return report
}
