package manager

import (
	"context"
	"io"

	"k8s.io/client-go/tools/remotecommand"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/terminal"
	"github.com/gitlabrunner/gitlab-runner/internal/sessionserver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// serveTerminals starts the session server, if one is configured. It must come before the first connect.
// Jobs run without a server that cannot start.
func (p *kubernetesPlatform) serveTerminals(ctx context.Context, settings common.SessionServer) (stop func()) {
	address, _ := sessionserver.PublicAddress(settings) // Loading the config has warned of the error.
	if address == "" {
		return func() {}
	}
	server, err := sessionserver.Listen(ctx, sessionserver.Options{
		ListenAddress: settings.ListenAddress, PublicAddress: address, Timeout: settings.GetSessionTimeout(), Log: p.Log, Clock: p.clock,
	})
	if err != nil {
		p.Log.WithError(err).Error("The session server cannot start, so jobs have no web terminal")
		return func() {}
	}
	p.Log.WithField("address", settings.ListenAddress).WithField("advertised", address).Info("Session server listening")
	p.terminals = server
	return server.Close
}

// terminalFor returns nil for a job that was announced no terminal by this process.
func (p *kubernetesPlatform) terminalFor(runner *common.RunnerConfig, a spec.Assignment) (_ job.Terminal, stop func()) {
	if a.Session == nil {
		return nil, func() {}
	}
	shell := func(ctx context.Context, pod jobpod.Ref, in io.Reader, out io.Writer) error {
		client, err := clientOfJob(runner, a)
		if err != nil {
			return err
		}
		return terminal.Run(ctx, client, pod, nil, remotecommand.StreamOptions{Stdin: in, Stdout: out, Tty: true})
	}
	session := p.terminals.Start(a.Session, shell, logOf(p.Log, runner).WithField("job", a.Payload.ID))
	return session, session.Close
}

// clientOfJob has the credentials with which the job's pod was made.
func clientOfJob(runner *common.RunnerConfig, a spec.Assignment) (*cluster.Client, error) {
	resolved, err := spec.NewJob(a, runner)
	if err != nil {
		return nil, err
	}
	_, token, err := podspec.Target(resolved)
	if err != nil {
		return nil, err
	}
	client, err := cluster.Connect(&runner.Kubernetes)
	if err != nil || token == "" {
		return client, err
	}
	return client.WithToken(token)
}
