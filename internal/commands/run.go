package commands

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/go-logr/logr/funcr"
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/manager"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

func newRunCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Take jobs from GitLab and run them, for every runner in the configuration",
		Long: `Take jobs from GitLab and run them, for every runner in the configuration.

The file is read again when it changes, and on SIGHUP. SIGQUIT lets running jobs finish and then exits.
SIGTERM and SIGINT abort them.`,
		Example: "  gitlab-runner run --config /etc/gitlab-runner/config.toml --listen-address :9252",
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	path := app.configFlag(cmd)
	directory := flags.StringP("working-directory", "d", "", "Change to this `folder` first.")
	address := flags.String("listen-address", "", "Serve metrics and health checks at this `address`, whatever the file says.")
	bindEnv(flags, "listen-address", "LISTEN_ADDRESS")
	// The Helm chart and upstream's service files pass these.
	flags.StringP("user", "u", "", "Accepted for compatibility; a job's user is set by its pod.")
	flags.StringP("service", "n", "", "Accepted for compatibility.")
	syslog := flags.Bool("syslog", false, "Accepted for compatibility; the log goes to standard error.")
	bindEnv(flags, "syslog", "LOG_SYSLOG")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		signals, stop := watchSignals()
		defer stop()
		if *directory != "" {
			if err := os.Chdir(*directory); err != nil {
				return fmt.Errorf("--working-directory: %w", err)
			}
		}
		file, err := filepath.Abs(*path)
		if err != nil {
			return fmt.Errorf("--config: %w", err)
		}
		loaded, err := app.loadConfig(file)
		if err != nil {
			return err
		}
		if *syslog {
			app.log.Warn("--syslog is not supported; the log goes to standard error")
		}
		return manager.Run(cmd.Context(), app.process(file, signals), manager.File{Path: file, Loaded: loaded, Reload: app.loadConfig}, *address)
	}
	return cmd
}

// watchSignals takes over the signals that steer a manager, until stop is called.
func watchSignals() (_ <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	return signals, func() { signal.Stop(signals) }
}

// process describes this process to a manager, and in the log.
func (a *app) process(configPath string, signals <-chan os.Signal) manager.Process {
	a.quietClientGo()
	id := config.SystemID(configPath, a.log)
	a.log.WithFields(logrus.Fields{
		"version": version.Version, "revision": version.Revision, "platform": version.Platform, "pid": os.Getpid(), "system_id": id,
	}).Info("Starting " + version.Name)
	return manager.Process{SystemID: id, Log: a.log, Signals: signals}
}

// quietClientGo has client-go write to the debug log, and not to standard error in a format of its own.
func (a *app) quietClientGo() {
	klog.SetLogger(funcr.New(func(_, line string) { a.log.Debug("client-go: " + line) }, funcr.Options{}))
}
