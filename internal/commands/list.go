package commands

import (
	"net/url"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
)

func newListCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the runners in the configuration, with shortened tokens",
		Example: "  gitlab-runner list --config /etc/gitlab-runner/config.toml",
		Args:    cobra.NoArgs,
	}
	path := app.configFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		loaded, err := app.loadForReport(*path)
		if err != nil {
			return err
		}
		app.log.WithField("ConfigFile", *path).Info("Listing configured runners")
		for _, runner := range loaded.All {
			fields := logrus.Fields{"Executor": runner.Executor, "Token": runner.ShortToken(), "URL": redactURL(runner.URL)}
			app.log.WithFields(fields).Info(runner.Name)
		}
		app.logAllFaults(loaded, loaded.Entries...)
		return nil
	}
	return cmd
}

func redactURL(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "(not a URL)"
	}
	return parsed.Redacted()
}
