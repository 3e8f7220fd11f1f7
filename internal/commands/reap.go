package commands

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/reaper"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/manager"
)

func newReapCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reap",
		Short: "Sweep once for pods that no job needs, and delete them",
		Long: `Sweep once for pods that no job needs, and delete them. Each pod is printed with its verdict and the reason.

The thresholds are those of [runners.kubernetes.reaper], or the defaults for a runner without that table.
The exit status is 1 if a read or a deletion failed, or a runner's entry is refused.`,
		Example: "  gitlab-runner reap --dry-run",
		Args:    cobra.NoArgs,
	}
	path := app.configFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "Print the verdicts and change nothing.")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		loaded, err := app.loadConfig(*path)
		if err != nil {
			return err
		}
		app.logAllFaults(loaded, loaded.Entries...)
		var faults []error
		for _, entry := range loaded.Entries {
			if entry.Refused() && !entry.Skipped {
				faults = append(faults, fmt.Errorf("runner %q was not swept, since its entry is refused", entry.Runner.Name))
			}
		}
		if len(loaded.Config.Runners) == 0 && len(faults) == 0 {
			return fmt.Errorf("%s has no registered runner for Kubernetes", *path)
		}
		app.quietClientGo()
		systemID, _ := config.ReadSystemID(*path)
		for _, runner := range loaded.Config.Runners {
			report, err := manager.Reap(cmd.Context(), manager.Process{SystemID: systemID, Log: app.log}, loaded.Config, runner, *dryRun)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Runner %q (%s): %s\n", runner.Name, runner.ShortToken(), report.Summary())
				err = errors.Join(printFindings(cmd.OutOrStdout(), report), report.Err())
			}
			if err != nil {
				faults = append(faults, fmt.Errorf("runner %q: %w", runner.Name, err))
			}
		}
		return errors.Join(faults...)
	}
	return cmd
}

func printFindings(out io.Writer, report reaper.Report) error {
	if len(report.Findings) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POD\tJOB\tVERDICT\tREASON")
	for _, finding := range report.Findings {
		job, verdict, detail := "-", string(finding.Action), finding.Detail
		if finding.JobID != 0 {
			job = strconv.FormatInt(finding.JobID, 10)
		}
		switch {
		case finding.Action != reaper.Delete:
		case finding.Err != nil:
			verdict, detail = "delete failed", finding.Err.Error()
		case report.DryRun:
			verdict = "would delete"
		default:
			verdict = "deleted"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s: %s\n", finding.Pod, job, verdict, finding.Reason, detail)
	}
	return table.Flush()
}
