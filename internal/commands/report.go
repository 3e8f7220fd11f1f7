package commands

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/internal/printable"
	"github.com/gitlabrunner/gitlab-runner/internal/report"
)

func newReportCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report LOG...",
		Short: "Sum what jobs used and why they ended, from managers' logs",
		Long: `Sum the jobs in managers' logs by project and job name: the most wasteful first, each with its advised
requests, and then the causes, the starts that the pool made warm, and the cache hits.

The managers must log with log_format = "json". A LOG of - is standard input. Other lines are skipped, and a
job that is in several logs counts once.`,
		Example: `  gitlab-runner report monday.log tuesday.log
  kubectl logs --selector app=gitlab-runner --tail=-1 --prefix | gitlab-runner report --csv -`,
	}
	asJSON := cmd.Flags().Bool("json", false, "Print JSON, with all rows.")
	asCSV := cmd.Flags().Bool("csv", false, "Print CSV, with all rows.")
	top := cmd.Flags().Uint16("top", 20, "Show this many `rows` in the table; 0 shows all.")
	cmd.MarkFlagsMutuallyExclusive("json", "csv", "top")
	cmd.RunE = func(cmd *cobra.Command, logs []string) error {
		sums, err := app.readReport(logs, cmd.InOrStdin())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printable.WriteJSON(cmd.OutOrStdout(), sums)
		case *asCSV:
			return sums.WriteCSV(cmd.OutOrStdout())
		}
		return sums.WriteText(cmd.OutOrStdout(), int(*top))
	}
	return cmd
}

// readReport logs what it leaves out.
func (a *app) readReport(logs []string, stdin io.Reader) (report.Report, error) {
	if len(logs) == 0 {
		return report.Report{}, errors.New("name a manager's log, or - for standard input")
	}
	builder := report.NewBuilder()
	for _, path := range logs {
		input, name, err := openInput(path, stdin)
		if err != nil {
			return report.Report{}, err
		}
		summaries, err := builder.Read(input)
		input.Close()
		if err != nil {
			return report.Report{}, fmt.Errorf("%s: %w", name, err)
		}
		if summaries == 0 && len(logs) > 1 {
			a.log.Warnf("%s has no job's summary", name)
		}
	}
	sums := builder.Report()
	for _, note := range sums.LeftOut.Notes() {
		a.log.Warn(note)
	}
	if sums.Total.Jobs == 0 {
		return sums, errors.New(`found no job's summary; give the uncompressed log of a manager that has log_format = "json" and logs at the level info`)
	}
	return sums, nil
}

// openInput opens a file, or standard input for "-". name is for messages.
func openInput(path string, stdin io.Reader) (input io.ReadCloser, name string, err error) {
	if path == "-" {
		return io.NopCloser(stdin), "standard input", nil
	}
	input, err = os.Open(path)
	return input, path, err
}
