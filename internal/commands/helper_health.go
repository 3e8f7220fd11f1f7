package commands

import (
	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/helpers/health"
)

func newHealthCheckCommand() *cobra.Command {
	var ports []int
	cmd := &cobra.Command{
		Use:     "health-check",
		Short:   "Wait until a job's services accept connections",
		Example: "  gitlab-runner health-check --port 5432 --port 6379",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return health.Wait(cmd.Context(), ports, cmd.OutOrStdout())
		},
	}
	cmd.Flags().IntSliceVarP(&ports, "port", "p", nil, "TCP port on localhost (repeatable).")
	return cmd
}
