package commands

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/exec"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/joblist"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/terminal"
)

func newShellCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shell JOB [-- COMMAND...]",
		Short: "Open a terminal in a job's pod, with the job's environment",
		Long: `Open a terminal in a job's build container, in the project's folder and with the job's variables.
JOB is the job's ID or its pod's name. The exit status is that of the shell or the command.

It acts with your own kubeconfig, and never with credentials from the configuration. You must be allowed
to list and get pods, and to exec into them. Nothing that you see is masked.`,
		Example: `  gitlab-runner shell 812
  gitlab-runner shell --namespace ci 812 -- git status
  gitlab-runner shell 812 <inspect.sh`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) != 1) {
				return errors.New("give one job's ID, and any command after --, as in `gitlab-runner shell 812 -- ls -l`")
			}
			return nil
		},
	}
	where := newScopeFlags(app, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scopes, err := where.scopes(where.asCaller)
		if err != nil {
			return err
		}
		client, pod, err := findPod(cmd.Context(), scopes, args[0])
		if err != nil {
			return err
		}
		ref, err := terminal.RefOf(pod)
		if err != nil {
			return err
		}
		err = terminal.RunLocal(cmd.Context(), client, ref, args[1:], cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		if exit, ok := errors.AsType[exec.ExitError](err); ok {
			return exitError(exit.ExitStatus())
		}
		if err != nil {
			return fmt.Errorf("the terminal in pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		return nil
	}
	return cmd
}

// findPod ignores a scope that the caller may not read, if the job is in another.
func findPod(ctx context.Context, scopes []joblist.Scope, idOrPod string) (*cluster.Client, *corev1.Pod, error) {
	var (
		jobs    []joblist.Job
		faults  []error
		clients = map[*corev1.Pod]*cluster.Client{}
	)
	for _, scope := range scopes {
		found, _, err := findJobs(ctx, scope)
		if err != nil {
			faults = append(faults, err)
		}
		for _, job := range found {
			jobs, clients[job.Pod] = append(jobs, job), scope.Client.API
		}
	}
	if len(faults) == len(scopes) {
		return nil, nil, errors.Join(faults...)
	}
	job, err := joblist.Choose(joblist.Sort(jobs), idOrPod)
	if err != nil {
		return nil, nil, errors.Join(append(faults, err)...)
	}
	return clients[job.Pod], job.Pod, nil
}
