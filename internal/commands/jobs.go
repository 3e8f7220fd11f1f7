package commands

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/internal/joblist"
)

func newJobsCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "jobs",
		Short: "List the jobs of all managers, with their pods and nodes",
		Long: `List the jobs of all managers, from the cluster. It changes nothing, and asks no manager.

It looks in the namespaces of the configuration, or without one in that of your kubeconfig. You must be
allowed to list pods. If you may also read Secrets, it shows the jobs that have no pod yet.`,
		Example: `  gitlab-runner jobs
  gitlab-runner jobs --namespace ci --json`,
		Args: cobra.NoArgs,
	}
	where := newScopeFlags(app, cmd)
	asJSON := cmd.Flags().Bool("json", false, "Print a JSON array.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scopes, err := where.scopes(where.asRunnerOrCaller)
		if err != nil {
			return err
		}
		var jobs []joblist.Job
		failures := 0
		for _, scope := range scopes {
			found, gaps, err := findJobs(cmd.Context(), scope)
			if err != nil {
				app.log.Error(err)
				failures++
			}
			for _, gap := range gaps {
				app.log.Warn(gap)
			}
			jobs = append(jobs, found...)
		}
		if failures == len(scopes) {
			return exitError(1)
		}
		write := joblist.WriteTable
		if *asJSON {
			write = joblist.WriteJSON
		}
		if err := write(cmd.OutOrStdout(), joblist.Sort(jobs), time.Now()); err != nil {
			return err
		}
		if failures > 0 {
			return exitError(1)
		}
		return nil
	}
	return cmd
}
