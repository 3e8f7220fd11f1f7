package commands

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/lint"
)

func newLintCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint",
		Short: "Check a configuration or a template for faults, unknown keys and known traps",
		Long: `Check a configuration or a registration template. It writes nothing and calls nobody.

A fault or an unknown key is an error, and the exit status is 1, also where the runner would go on without
the faulty part. A trap, which is a valid setting that probably does not do what you want, is a warning.`,
		Example: "  gitlab-runner lint --config config.toml",
		Args:    cobra.NoArgs,
	}
	path := app.configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		loaded, err := config.Load(*path)
		if invalid, ok := errors.AsType[*config.Error](err); ok {
			return printLint(cmd.OutOrStdout(), *path, invalid.Faults, invalid.Warnings)
		}
		if err != nil {
			return err
		}
		if len(loaded.All) == 0 {
			loaded.Warnings = append(loaded.Warnings, config.Problem{Message: "there is no [[runners]] entry; add one with `gitlab-runner register`"})
		}
		return printLint(cmd.OutOrStdout(), *path, nil, slices.Concat(loaded.Warnings, lint.Traps(loaded)))
	}
	return cmd
}

// printLint writes FILE:LINE: lines, as editors read them, with the errors last, where the eye lands.
func printLint(out io.Writer, path string, faults, others []config.Problem) error {
	var warnings, unknown []config.Problem
	for _, problem := range others {
		if problem.Unknown {
			unknown = append(unknown, problem)
		} else {
			warnings = append(warnings, problem)
		}
	}
	faults = append(unknown, faults...)
	printProblems(out, path, "warning", warnings)
	printProblems(out, path, "error", faults)
	fmt.Fprintf(out, "%s, %s\n", countOf(len(faults), "error"), countOf(len(warnings), "warning"))
	if len(faults) > 0 {
		return exitError(1)
	}
	return nil
}

func printProblems(out io.Writer, path, severity string, problems []config.Problem) {
	for _, problem := range problems {
		place := path
		if problem.Line > 0 {
			place, problem.Line = fmt.Sprintf("%s:%d", path, problem.Line), 0
		}
		fmt.Fprintf(out, "%s: %s: %s\n", place, severity, problem)
	}
}

func countOf(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
