package commands

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

// app is what all commands share.
type app struct {
	log *logrus.Logger
	// levelPinned and formatPinned are set by a flag or variable, which beats the config file.
	levelPinned, formatPinned bool
	// warned holds the problems that are already in the log, so that a reload does not repeat them.
	warned sync.Map
}

func newApp(stderr io.Writer) *app {
	log := logrus.New()
	log.SetOutput(stderr)
	log.SetFormatter(newFormatter("runner", stderr))
	return &app{log: log}
}

// configFlag adds --config to a command.
func (a *app) configFlag(cmd *cobra.Command) *string {
	path := cmd.Flags().StringP("config", "c", config.DefaultPath(), "The configuration `file`.")
	bindEnv(cmd.Flags(), "config", "CONFIG_FILE")
	return path
}

// loadConfig reads a config file, takes over its log settings, and logs the warnings that are new.
func (a *app) loadConfig(path string) (*config.Loaded, error) {
	loaded, err := config.Load(path)
	if invalid, ok := errors.AsType[*config.Error](err); ok {
		a.warn(path, invalid.Warnings)
	}
	if err != nil {
		return nil, err
	}
	a.followLogSettings(loaded.Config)
	a.warn(path, loaded.Warnings)
	return loaded, nil
}

// warn logs each problem once, on whichever line it has come to stand.
func (a *app) warn(source string, problems []config.Problem) {
	for _, problem := range problems {
		if _, said := a.warned.LoadOrStore(problem.Key+problem.Message, true); !said {
			a.log.Warn(strings.TrimPrefix(source+": ", ": ") + problem.String())
		}
	}
}

// logError gives each fault of a configuration a line of its own.
func (a *app) logError(err error) {
	invalid, ok := errors.AsType[*config.Error](err)
	if !ok {
		a.log.Log(logrus.FatalLevel, err)
		return
	}
	for _, fault := range invalid.Faults {
		a.log.Log(logrus.FatalLevel, invalid.Source+": "+fault.String())
	}
}

// servable returns the entries for Linux pods on Kubernetes, with or without a token.
func servable(loaded *config.Loaded) []*common.RunnerConfig {
	return slices.DeleteFunc(slices.Clone(loaded.All), func(runner *common.RunnerConfig) bool {
		_, reason := config.WhySkipped(runner)
		return reason != ""
	})
}

// loadRunners returns a file's servable entries, or only the one with that name.
func (a *app) loadRunners(path, name string) ([]*common.RunnerConfig, *common.Config, error) {
	loaded, err := a.loadForReport(path)
	if err != nil {
		return nil, nil, err
	}
	if runners := servable(loaded); name == "" && len(runners) > 0 {
		return runners, loaded.Config, nil
	}
	runner, err := a.selectRunner(loaded, name)
	return []*common.RunnerConfig{runner}, loaded.Config, err
}

// selectRunner returns the Kubernetes entry with that name or, without a name, the only one.
// It may have no token, as in a template.
func (a *app) selectRunner(loaded *config.Loaded, name string) (*common.RunnerConfig, error) {
	var matches []*common.RunnerConfig
	var names []string
	for _, runner := range servable(loaded) {
		names = append(names, runner.Name)
		if name == "" || runner.Name == name {
			matches = append(matches, runner)
		}
	}
	switch {
	case len(names) == 0:
		return nil, errors.New("the configuration has no runner for Linux pods on Kubernetes")
	case len(matches) == 0:
		return nil, fmt.Errorf("no runner is named %q; there are %q", name, names)
	case len(matches) > 1 && name == "":
		return nil, fmt.Errorf("there are several runners; choose one of %q by name", names)
	}
	return matches[0], nil
}

// loadForReport is loadConfig for commands whose log is their result, which the file's log_level must
// not silence.
func (a *app) loadForReport(path string) (*config.Loaded, error) {
	a.levelPinned = true
	return a.loadConfig(path)
}
