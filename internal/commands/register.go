package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

// registration is one run of the register command.
type registration struct {
	app      *app
	path     *string
	settings *config.RunnerFlags
	server   serverOptions

	template, registrationToken string
	nonInteractive, leaveRunner bool
}

// commonRegisterFlags are the flags that most registrations use, in the order of the help.
var commonRegisterFlags = []string{
	"url", "token", "non-interactive", "name", "executor", "template-config", "config",
	"kubernetes-namespace", "kubernetes-image", "kubernetes-service-account",
}

func newRegisterCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "register",
		Short: "Check a runner's token with GitLab, and add the runner to the configuration",
		Long: `Check a runner's token with GitLab, and add the runner to the configuration.

A flag beats its variable, and the template fills what both leave unset or at zero. List flags and
key:value flags repeat. In a flag's name, - and _ are the same.`,
		Example: `  gitlab-runner register
  gitlab-runner register --non-interactive --url https://gitlab.com --token glrt-... \
    --template-config template.toml --kubernetes-namespace ci --kubernetes-pause-pod-labels team:platform-ci`,
		Args: noStrayValue,
	}
	flags := cmd.Flags()
	r := &registration{app: app, settings: config.BindRunnerFlags(flags), path: app.configFlag(cmd)}
	flags.BoolVarP(&r.nonInteractive, "non-interactive", "n", false, "Ask no questions.")
	flags.StringVar(&r.template, "template-config", "", "A `file` with one [[runners]] table to take settings from.")
	flags.StringVarP(&r.registrationToken, "registration-token", "r", "", "Legacy `token` with which GitLab creates a new runner.")
	flags.BoolVar(&r.leaveRunner, "leave-runner", false, "Keep the runner in GitLab if the configuration cannot be saved.")
	bindEnv(flags, "non-interactive", "REGISTER_NON_INTERACTIVE")
	bindEnv(flags, "template-config", "TEMPLATE_CONFIG_FILE")
	bindEnv(flags, "registration-token", "REGISTRATION_TOKEN")
	bindEnv(flags, "leave-runner", "REGISTER_LEAVE_RUNNER")
	r.server.bind(flags)
	acceptOtherExecutors(flags)
	listFlagsFirst(cmd, commonRegisterFlags)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		entry, err := r.gather(cmd)
		if err != nil {
			return err
		}
		return r.register(cmd.Context(), entry)
	}
	return cmd
}

// noStrayValue catches `--locked false`, which would otherwise mean the opposite. It does not repeat
// the value, which may be a token.
func noStrayValue(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return errors.New("a value stands after no flag that takes one; a boolean is written --flag or --flag=false")
	}
	return nil
}

// gather builds the entry from flags, variables, the template and the user's answers.
func (r *registration) gather(cmd *cobra.Command) (*config.Entry, error) {
	entry, err := r.settings.Entry()
	if err != nil {
		return nil, err
	}
	warnOfOtherExecutors(r.app.log, cmd.Flags())
	if r.template != "" {
		warnings, err := entry.MergeTemplate(r.template)
		if err != nil {
			return nil, err
		}
		r.app.warn(r.template, warnings)
	}
	if host, err := os.Hostname(); err == nil && entry.Text("name") == "" && !cmd.Flags().Changed("name") {
		entry.Set("name", host)
	}
	entry.Set("executor", cmp.Or(entry.Text("executor"), common.ExecutorKubernetes))
	if !r.nonInteractive {
		if err := r.interview(newPrompter(cmd.InOrStdin(), cmd.ErrOrStderr()), entry); err != nil {
			return nil, err
		}
	}
	switch {
	case entry.Text("url") == "":
		return nil, errors.New("GitLab's address is missing; pass --url or set CI_SERVER_URL")
	case entry.Text("token") == "" && r.registrationToken == "":
		return nil, errors.New("the runner's token is missing; create a runner in GitLab, and pass its token in --token or CI_SERVER_TOKEN")
	}
	return entry, nil
}

// register checks all that it can before it calls GitLab, so that there is seldom anything to undo.
func (r *registration) register(ctx context.Context, entry *config.Entry) error {
	ownToken := entry.Text("token") != ""
	if !ownToken {
		entry.Set("token", r.registrationToken)
	}
	checked, warnings, err := entry.Runner()
	if err != nil {
		return err
	}
	runner := checked.Runner
	if key, reason := config.WhySkipped(runner); key == "executor" {
		return errors.New(reason)
	}
	r.app.warn(entry.Source(), warnings)
	r.app.logFaults(entry.Source(), checked)
	if runner.Token == "" {
		return fmt.Errorf("the token %q expands to nothing", entry.Text("token"))
	}
	creates := !ownToken && !common.IsAuthenticationToken(runner.Token)
	if err := r.server.check(r.app.log, creates, ownToken && common.IsAuthenticationToken(runner.Token)); err != nil {
		return err
	}
	accounts, err := r.openFile(runner)
	if err != nil {
		return err
	}
	if err := r.introduce(ctx, accounts, runner, entry, creates); err != nil {
		return explainRefusal(err)
	}

	if err := config.AppendRunner(*r.path, entry); err != nil {
		// With any other token, unregistering would delete a runner that was there before.
		if !r.leaveRunner && (creates || common.IsAuthenticationToken(runner.Token)) {
			accounts.unregister(ctx, runner)
		}
		return err
	}
	r.app.log.Infof("Runner registered successfully, and saved in %s. Start it with `gitlab-runner run`; a running manager reloads by itself.", *r.path)
	return nil
}

func (r *registration) openFile(runner *common.RunnerConfig) (*accounts, error) {
	if err := config.CanAppend(*r.path); err != nil {
		return nil, err
	}
	existing, err := r.app.openAccounts(*r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return &accounts{app: r.app, config: &common.Config{}, systemID: config.SystemID(*r.path, r.app.log)}, nil
	}
	if err != nil {
		return nil, err
	}
	if _, err := existing.pick(runnerFilter{token: runner.Token}); err == nil {
		existing.log(runner).Warnf("%s already has an entry with this token, so `run` skips the new one, which goes last; "+
			"delete the old entry from the file to use the new settings, or else the new one", *r.path)
	}
	return existing, nil
}

// introduce creates the runner in GitLab, or verifies one that is there, and notes what GitLab says of it.
func (r *registration) introduce(ctx context.Context, accounts *accounts, runner *common.RunnerConfig, entry *config.Entry, creates bool) error {
	client, err := accounts.client(runner)
	if err != nil {
		return err
	}
	var identity network.Identity
	if creates {
		if identity, err = client.Register(ctx, runner.Token, r.server.forRunner(runner.Name)); err != nil {
			return fmt.Errorf("registering the runner: %w", err)
		}
		runner.Token = identity.Token
		entry.Set("token", identity.Token)
		accounts.log(runner).Info("Registering runner... succeeded")
	} else {
		if identity, err = client.Verify(ctx); err != nil {
			return fmt.Errorf("verifying the runner: %w", err)
		}
		accounts.log(runner).Info("Verifying runner... is valid")
	}
	if creates || common.IsAuthenticationToken(runner.Token) {
		entry.Set("id", identity.ID)
		entry.SetToken(config.Token{Value: entry.Text("token"), ObtainedAt: time.Now(), ExpiresAt: identity.ExpiresAt})
	}
	return nil
}
