package commands

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/gitlabhttp"
	"github.com/gitlabrunner/gitlab-runner/internal/history"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/poolview"
	"github.com/gitlabrunner/gitlab-runner/internal/replay"
)

// replayPool runs pool --replay. The exit status is 1 if --warm finds no policy.
func (a *app) replayPool(cmd *cobra.Command, flags *replayFlags, path, name string) error {
	runner, err := a.runnerToReplay(path, name)
	if err != nil {
		return err
	}
	var report poolview.Report
	report.Options, err = flags.options(runner)
	if err != nil {
		return err
	}
	report.Requests, err = flags.requests(runner)
	if err != nil {
		return err
	}
	past, err := a.readHistory(cmd, flags, runner, report.Options.Zone)
	if err != nil {
		return err
	}

	player := replay.New(past.Jobs, report.Options)
	report.Jobs, report.Notes = past.Jobs, slices.Concat(past.Notes, player.Caveats())
	if report.Requests.Cpu().IsZero() || report.Requests.Memory().IsZero() {
		report.Notes = append(report.Notes, "CPU and memory hours need the size of a job: configure its requests, or give --job-cpu and --job-memory.")
	}
	report.Results, err = player.Compare()
	if err != nil {
		return err
	}
	var status error
	if flags.warm > 0 {
		found, err := player.Recommend(flags.warm)
		if err != nil {
			return err
		}
		report.Recommendation = &found
		if found.Outcome == replay.Unreachable || found.Outcome == replay.TooLittleHistory {
			status = exitError(1)
		}
	}

	text := report.Text()
	if flags.json {
		text, err = report.JSON()
	}
	if err != nil {
		return err
	}
	fmt.Fprint(cmd.OutOrStdout(), text)
	return status
}

// runnerToReplay returns the configured runner. A team that has not switched yet has none, and gets an empty one.
func (a *app) runnerToReplay(path, name string) (*common.RunnerConfig, error) {
	loaded, err := a.loadForReport(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && path == config.DefaultPath(), err == nil && len(servable(loaded)) == 0:
		return &common.RunnerConfig{Name: name}, nil
	case err != nil:
		return nil, err
	}
	entry, err := selectEntry(loaded, name)
	if err != nil {
		return nil, err
	}
	a.logAllFaults(loaded, entry)
	if entry.Refused() {
		return nil, exitError(1)
	}
	return entry.Runner, nil
}

func isAddress(source string) bool { return strings.Contains(source, "://") }

func (a *app) readHistory(cmd *cobra.Command, flags *replayFlags, runner *common.RunnerConfig, zone *time.Location) (history.History, error) {
	if isAddress(flags.source) {
		source, err := a.gitLabSource(flags, runner)
		if err != nil {
			return history.History{}, err
		}
		return source.Read(cmd.Context(), time.Now().AddDate(0, 0, -flags.days))
	}

	input, name, err := openInput(flags.source, cmd.InOrStdin())
	if err != nil {
		return history.History{}, fmt.Errorf("--replay: %w", err)
	}
	defer input.Close()
	past, err := history.Read(input, history.FileOptions{
		Zone: zone, DateOrder: flags.dateOrder, DecimalMark: flags.decimalMark,
		Runner: history.Runner{Name: runner.Name, ShortToken: runner.ShortToken()},
	})
	if err != nil {
		return past, fmt.Errorf("%s: %w", name, err)
	}
	return past, nil
}

// gitLabSource uses the runner's id and TLS files only if the address is that of the runner's own GitLab.
func (a *app) gitLabSource(flags *replayFlags, runner *common.RunnerConfig) (history.GitLab, error) {
	// The address is never quoted, since it may hold a password.
	base, ok := gitlabhttp.BaseURL(flags.source)
	if !ok || base.User != nil || strings.Contains(base.Path+"/", "/runners/") {
		return history.GitLab{}, errors.New("--replay: give GitLab's own address, such as https://gitlab.com, with no login in it, and the runner with --runner-id")
	}
	own, ok := gitlabhttp.BaseURL(runner.URL)
	if !ok || own.String() != base.String() {
		runner = &common.RunnerConfig{URL: base.String()}
	}
	source := history.GitLab{
		URL: base.String(), Token: strings.TrimSpace(os.Getenv(history.TokenVariable)), RunnerID: cmp.Or(flags.runnerID, runner.ID),
		Limiter: rate.NewLimiter(history.RequestsPerSecond, 1), MaxPages: history.MaxPages,
		Progress: func(message string) { a.log.Info(message) },
	}
	switch {
	case source.Token == "":
		return history.GitLab{}, fmt.Errorf("set %s to an access token with the scope read_api", history.TokenVariable)
	case source.RunnerID == 0:
		return history.GitLab{}, errors.New("give --runner-id: the number after # on the runner's page in GitLab")
	}
	var err error
	source.HTTP, err = network.NewHTTPClient(runner, network.Options{CertsDir: config.CertsDir(), Log: a.log})
	return source, err
}
