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

// loadConfig reads what is sound in a config file, takes over its log settings, and logs the warnings that
// are new. The caller reports the faults.
func (a *app) loadConfig(path string) (*config.Loaded, error) {
	loaded, err := config.LoadPartial(path)
	if invalid, ok := errors.AsType[*config.Error](err); ok {
		a.warn(path, invalid.Warnings)
	}
	if err != nil {
		return nil, err
	}
	// A manager rejects a file in which every entry is refused, so its log settings do not apply either.
	refused := func(entry config.Checked) bool { return entry.Refused() && !entry.Skipped }
	if len(loaded.Config.Runners) > 0 || !slices.ContainsFunc(loaded.Entries, refused) {
		a.followLogSettings(loaded.Config)
	}
	a.warn(path, loaded.Warnings)
	return loaded, nil
}

// warn logs each problem once, even if an edit has moved it to another line.
func (a *app) warn(source string, problems []config.Problem) {
	for _, problem := range problems {
		if _, said := a.warned.LoadOrStore(problem.Key+problem.Message, true); !said {
			a.log.Warn(withSource(source, problem))
		}
	}
}

// withSource puts the file's name, if there is one, before a problem.
func withSource(source string, problem config.Problem) string {
	return strings.TrimPrefix(source+": ", ": ") + problem.String()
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

// logFaults says what each fault of an entry, or of the global keys, turns off.
func (a *app) logFaults(source string, entry config.Checked) {
	for _, fault := range entry.Faults {
		a.log.Errorf("%s. %s", withSource(source, fault), entry.Effect(fault).Consequence())
	}
}

// logAllFaults is logFaults for the global keys and for some entries.
func (a *app) logAllFaults(loaded *config.Loaded, entries ...config.Checked) {
	a.logFaults(loaded.Source, config.Checked{Faults: loaded.GlobalFaults})
	for _, entry := range entries {
		a.logFaults(loaded.Source, entry)
	}
}

// servable returns the entries for Linux pods on Kubernetes, with or without a token, and refused or not.
func servable(loaded *config.Loaded) []config.Checked {
	return slices.DeleteFunc(slices.Clone(loaded.Entries), func(entry config.Checked) bool {
		_, reason := config.WhySkipped(entry.Runner)
		return reason != ""
	})
}

// loadEntries returns a file's servable entries, or only the one with that name.
func (a *app) loadEntries(path, name string) ([]config.Checked, *config.Loaded, error) {
	loaded, err := a.loadForReport(path)
	if err != nil {
		return nil, nil, err
	}
	if entries := servable(loaded); name == "" && len(entries) > 0 {
		return entries, loaded, nil
	}
	entry, err := selectEntry(loaded, name)
	return []config.Checked{entry}, loaded, err
}

// eachRunner calls do for each of loadEntries that is not refused. One that is makes the exit status 1.
func (a *app) eachRunner(path, name string, do func(*common.RunnerConfig) error) error {
	entries, loaded, err := a.loadEntries(path, name)
	if err != nil {
		return err
	}
	a.logAllFaults(loaded, entries...)
	var status error
	for _, entry := range entries {
		if entry.Refused() {
			status = exitError(1)
			continue
		}
		if err := do(entry.Runner); err != nil {
			return fmt.Errorf("runner %q: %w", entry.Runner.Name, err)
		}
	}
	return status
}

// selectEntry returns the Kubernetes entry with that name or, without a name, the only one.
// It may have no token, as in a template.
func selectEntry(loaded *config.Loaded, name string) (config.Checked, error) {
	var matches []config.Checked
	var names []string
	for _, entry := range servable(loaded) {
		names = append(names, entry.Runner.Name)
		if name == "" || entry.Runner.Name == name {
			matches = append(matches, entry)
		}
	}
	switch {
	case len(names) == 0:
		return config.Checked{}, errors.New("the configuration has no runner for Linux pods on Kubernetes")
	case len(matches) == 0:
		return config.Checked{}, fmt.Errorf("no runner is named %q; there are %q", name, names)
	case len(matches) > 1 && name == "":
		return config.Checked{}, fmt.Errorf("there are several runners; choose one of %q by name", names)
	}
	return matches[0], nil
}

// loadForReport is loadConfig for commands whose log is their result, which the file's log_level must
// not silence.
func (a *app) loadForReport(path string) (*config.Loaded, error) {
	a.levelPinned = true
	return a.loadConfig(path)
}
