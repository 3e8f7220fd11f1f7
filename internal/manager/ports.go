package manager

import (
	"context"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

// platform makes what each [[runners]] entry needs.
type platform interface {
	// connect prepares one version of an entry. It calls no server and starts nothing, so that a config
	// can still be refused whole. An error refuses the entry.
	connect(global *common.Config, runner *common.RunnerConfig) (session, error)
	// open starts the executor for a runner. It passes the jobs that it takes over to adopt.
	open(s session, adopt func(work)) executor
	// configured follows each config that is taken up.
	configured(runners []*common.RunnerConfig)
}

// session is one version of a runner's settings, with its way to GitLab. A job keeps the one that it began with.
type session interface {
	config() *common.RunnerConfig
	RequestJob(ctx context.Context, lastUpdate string) (network.Offer, error)
	FailJob(ctx context.Context, id int64, token, message string) error
	ResetToken(ctx context.Context) (network.Identity, error)
}

// executor runs one runner's jobs, across reloads and changes of token. It is safe for concurrent use.
type executor interface {
	// reconfigure and setJobs return at once, and do not call back.
	reconfigure(s session)
	setJobs(n int)

	// checkReady says why a job that was taken now would fail. It is asked before every request.
	checkReady(ctx context.Context) error
	// reserve waits until there is room for one more job. Its release may be called twice. held ends at
	// release, or sooner if the room goes.
	reserve(ctx context.Context) (held context.Context, release func(), err error)
	// run takes a job to its end. Cancelling ctx aborts the job.
	run(ctx context.Context, s session, a spec.Assignment, p progress) outcome

	// retire says that no more jobs are wanted; adopt is not called once it has returned. With removed,
	// the runner has left the config, and no successor will want what it holds.
	retire(removed bool)
	// close follows retire and the last job.
	close()
}

// work is a job that is ready to run, or to be resumed.
type work struct {
	assignment spec.Assignment
	run        func(context.Context, progress) outcome
}

// progress is how a job tells the manager where it is.
type progress struct {
	stage func(name string)
	// placed says that the job's pod has a node, and so no longer needs its reservation.
	placed func()
}

// outcome is how a job ended here.
type outcome struct {
	// failure is nil for success.
	failure *spec.Failure
	// handedOver says that another manager has the job now, and will count its result.
	handedOver bool
	// summary is zero for a job that never ran.
	summary summary.Summary
}

// configFile is the config on disk.
type configFile interface {
	configSource
	tokenStore
}

// configSource reads the config.
type configSource interface {
	// digest changes when the file's content does.
	digest() (string, error)
	load() (*config.Loaded, error)
}

// tokenStore keeps rotated tokens across a restart.
type tokenStore interface {
	canSaveToken(token string) error
	saveToken(old string, t issuedToken) error
}
