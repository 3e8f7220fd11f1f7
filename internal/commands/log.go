package commands

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// logFlags are the global flags that shape the log.
type logFlags struct {
	debug         bool
	level, format string
}

func (f *logFlags) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&f.debug, "debug", false, "Log at the debug level. [$RUNNER_DEBUG]")
	flags.StringVarP(&f.level, "log-level", "l", "", "One of debug, info, warn, error, fatal and panic. [$LOG_LEVEL]")
	flags.StringVar(&f.format, "log-format", "", "One of runner, text and json. [$LOG_FORMAT]")
}

// configureLog refuses a bad flag, but passes over a bad variable: the helper's commands run among a
// job's variables, where LOG_LEVEL and LOG_FORMAT are likely to be meant for the job's own programs.
func (a *app) configureLog(flags logFlags) error {
	if debug, _ := strconv.ParseBool(os.Getenv("RUNNER_DEBUG")); flags.debug || (debug && flags.level == "") {
		flags.level = "debug"
	}
	if formatter := newFormatter(cmp.Or(flags.format, os.Getenv("LOG_FORMAT")), a.log.Out); formatter != nil {
		a.log.SetFormatter(formatter)
		a.formatPinned = true
	} else if flags.format != "" {
		return fmt.Errorf("--log-format: %q is not one of runner, text, json", flags.format)
	}
	if level, err := logrus.ParseLevel(cmp.Or(flags.level, os.Getenv("LOG_LEVEL"))); err == nil {
		a.log.SetLevel(level)
		a.levelPinned = true
	} else if flags.level != "" {
		return fmt.Errorf("--log-level: %q is not one of debug, info, warn, error, fatal, panic", flags.level)
	}
	return nil
}

func (a *app) followLogSettings(cfg *common.Config) {
	if level, err := logrus.ParseLevel(cfg.GetLogLevel()); err == nil && !a.levelPinned {
		a.log.SetLevel(level)
	}
	if !a.formatPinned {
		a.log.SetFormatter(newFormatter(cfg.GetLogFormat(), a.log.Out))
	}
}

// newFormatter returns nil for a name that is no format.
func newFormatter(name string, out io.Writer) logrus.Formatter {
	switch name {
	case "runner":
		return runnerFormatter{colour: isTerminal(out) && os.Getenv("NO_COLOR") == ""}
	case "text":
		return &logrus.TextFormatter{}
	case "json":
		return &logrus.JSONFormatter{}
	}
	return nil
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// runnerFormatter writes the level unless it is info or debug, the message, and the fields in order.
type runnerFormatter struct {
	colour bool
}

func (f runnerFormatter) Format(entry *logrus.Entry) ([]byte, error) {
	message := strings.TrimRight(entry.Message, "\n")
	if entry.Level <= logrus.WarnLevel {
		message = f.paint(entry.Level, strings.ToUpper(entry.Level.String())+":") + " " + message
	}
	if len(entry.Data) == 0 {
		return []byte(message + "\n"), nil
	}

	var line bytes.Buffer
	fmt.Fprintf(&line, "%-50s ", message)
	for _, key := range slices.Sorted(maps.Keys(entry.Data)) {
		value := fmt.Sprint(entry.Data[key])
		if strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r == '"' }) {
			value = strconv.Quote(value)
		}
		fmt.Fprintf(&line, " %s=%s", key, value)
	}
	line.WriteByte('\n')
	return line.Bytes(), nil
}

func (f runnerFormatter) paint(level logrus.Level, text string) string {
	const red, yellow, plain = "\x1b[31;1m", "\x1b[33m", "\x1b[0m"
	switch {
	case !f.colour:
		return text
	case level == logrus.WarnLevel:
		return yellow + text + plain
	}
	return red + text + plain
}
