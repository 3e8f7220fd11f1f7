package commands

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/internal/lint"
)

func newLintCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint [FILE]",
		Short: "Check a configuration or a template for faults, unknown keys and likely mistakes",
		Long: `Check a configuration or a registration template. It writes nothing and calls nobody.

A fault or an unknown key is an error, and the exit status is 1, also where the runner would go on without
the faulty part. A valid setting that probably does not do what you want is a warning.`,
		Example: `  gitlab-runner lint config.toml
  gitlab-runner lint --strict --json template.toml`,
		Args: cobra.MaximumNArgs(1),
	}
	path := app.configFlag(cmd)
	strict := cmd.Flags().Bool("strict", false, "Make each warning an error, except that of a missing token.")
	asJSON := cmd.Flags().Bool("json", false, "Print the report as JSON.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			// FILE beats CONFIG_FILE, which also marks the flag as changed.
			if cmd.Flags().Changed("config") && *path != os.Getenv("CONFIG_FILE") && *path != args[0] {
				return errors.New("FILE and --config name different files; give only one")
			}
			*path = args[0]
		}
		report := lint.File(*path, *strict)
		write := report.WriteText
		if *asJSON {
			write = report.WriteJSON
		}
		if err := write(cmd.OutOrStdout()); err != nil || report.OK() {
			return err
		}
		return exitError(1)
	}
	return cmd
}
