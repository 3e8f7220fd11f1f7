package commands

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/manager"
)

func newRunSingleCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run-single",
		Short: "Run one runner's jobs, one at a time",
		Long: `Run one runner's jobs, one at a time. The runner comes from flags and variables, or by name from the
configuration. There is no reload, no metrics server, no pool and no reaper. Signals work as for run.`,
		Example: `  gitlab-runner run-single --url https://gitlab.com --token glrt-... --executor kubernetes --kubernetes-image alpine
  gitlab-runner run-single --runner staging --max-builds 1 --wait-timeout 60`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	path := app.configFlag(cmd)
	name := flags.StringP("runner", "r", "", "Take the settings of the runner with this `name` from the configuration.")
	maxJobs := flags.Uint("max-builds", 0, "Exit after this many jobs; 0 is no end.")
	wait := flags.Uint32("wait-timeout", 0, "Exit when no job has come for this many `seconds`; 0 is no end.")
	settings := config.BindRunnerFlags(flags)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		signals, stop := watchSignals()
		defer stop()
		runner, err := app.singleRunner(*path, *name, settings)
		if err != nil {
			return err
		}
		return manager.RunSingle(cmd.Context(), app.process(*path, signals), runner, int(*maxJobs), time.Duration(*wait)*time.Second)
	}
	return cmd
}

func (a *app) singleRunner(path, name string, settings *config.RunnerFlags) (*common.RunnerConfig, error) {
	if name == "" {
		entry, warnings, err := settings.Runner()
		if err != nil {
			return nil, err
		}
		a.warn("", warnings)
		a.logFaults("", entry)
		if entry.Runner.Token == "" {
			return nil, errors.New("no token: give --token, or --runner with a name from the configuration")
		}
		return entry.Runner, nil
	}
	loaded, err := a.loadConfig(path)
	if err != nil {
		return nil, err
	}
	entry, err := selectEntry(loaded, name)
	switch {
	case err != nil:
		return nil, err
	case entry.Refused():
		return nil, &config.Error{Source: path, Faults: entry.Faults}
	case entry.Runner.Token == "":
		return nil, fmt.Errorf("runner %q has no token; register it first", name)
	}
	a.logAllFaults(loaded, entry)
	return entry.Runner, nil
}
