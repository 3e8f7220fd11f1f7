package commands

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

// accounts are the runners of a config file, for the commands that manage them in GitLab.
type accounts struct {
	app      *app
	config   *common.Config
	systemID string
}

// openAccounts takes the log's format from the file but not its level: the log is these commands' result.
func (a *app) openAccounts(path string) (*accounts, error) {
	cfg, err := config.LoadUnchecked(path)
	if err != nil {
		return nil, err
	}
	a.levelPinned = true
	a.followLogSettings(cfg)
	return &accounts{app: a, config: cfg, systemID: config.SystemID(path, a.log)}, nil
}

func (a *accounts) client(runner *common.RunnerConfig) (*network.Client, error) {
	options := network.Options{Labels: a.config.Labels, CertsDir: config.CertsDir(), Log: a.app.log}
	return network.New(runner, a.systemID, options)
}

func (a *accounts) log(runner *common.RunnerConfig) logrus.FieldLogger {
	return a.app.log.WithFields(logrus.Fields{"runner": runner.ShortToken(), "runner_name": runner.Name})
}

// A runnerFilter picks entries by the first of these that it has: all, a name, a token, an ID.
// A URL narrows the last two, and picks nothing by itself.
type runnerFilter struct {
	all              bool
	name, token, url string
	id               int64
}

func (f runnerFilter) matches(runner *common.RunnerConfig) bool {
	sameServer := f.url == "" || strings.TrimRight(f.url, "/") == strings.TrimRight(runner.URL, "/")
	switch {
	case f.all:
		return true
	case f.name != "":
		return f.name == runner.Name
	case f.token != "":
		return f.token == runner.Token && sameServer
	}
	return f.id != 0 && f.id == runner.ID && sameServer
}

// pick returns the entries that match, one for each token.
func (a *accounts) pick(filter runnerFilter) ([]*common.RunnerConfig, error) {
	var picked []*common.RunnerConfig
	for _, runner := range a.config.Runners {
		sameToken := func(other *common.RunnerConfig) bool { return other.Token == runner.Token }
		if filter.matches(runner) && !slices.ContainsFunc(picked, sameToken) {
			picked = append(picked, runner)
		}
	}
	if len(picked) == 0 && !filter.all {
		return nil, errors.New("no runner in the configuration matches; `gitlab-runner list` shows them")
	}
	return picked, nil
}

// pickOne is pick for commands that cannot be undone: short of all runners, the choice must be plain.
func (a *accounts) pickOne(filter runnerFilter) ([]*common.RunnerConfig, error) {
	picked, err := a.pick(filter)
	if len(picked) > 1 && !filter.all {
		return nil, fmt.Errorf("%d runners match; choose one by another flag, or pass --all-runners", len(picked))
	}
	return picked, err
}

// explainRefusal adds what to do about a token that GitLab does not take.
func explainRefusal(err error) error {
	if errors.Is(err, network.ErrForbidden) {
		return fmt.Errorf("%w; the token is wrong, expired or revoked, or is for another GitLab. "+
			"Create a runner under Settings > CI/CD > Runners, and register its token", err)
	}
	return err
}
