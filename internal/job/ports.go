package job

import (
	"context"
	"errors"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

var (
	// ErrNotOwner means that this manager has lost the job for good.
	ErrNotOwner = errors.New("the job is no longer this manager's")
	// ErrUnconfirmed means that this manager has no fresh proof that it owns the job. It may get one.
	ErrUnconfirmed = errors.New("the cluster has not confirmed that the job is still this manager's")
	// ErrNotSaved means that the job has no record, and goes on without one.
	ErrNotSaved = errors.New("the job cannot be saved, so no other manager can take the job over")
)

// Claim is this manager's hold on a job's record. It alone says who owns the job. A job with no record
// has no other owner, so its claim always holds. It is safe for concurrent use.
type Claim interface {
	// Do waits for fresh proof of ownership, and then calls act with a context that ends with that proof.
	// Whatever changes the job, in GitLab or in the cluster, goes through it.
	Do(ctx context.Context, act func(context.Context) error) error
	// Lost is closed when Do can never succeed again.
	Lost() <-chan struct{}
	// Now is the time by the clock of the job's first manager, in which all saved times are given.
	Now() time.Time
	// Resumed is when the job was last taken over, or its ownership confirmed after a gap. It may be zero.
	Resumed() time.Time

	// Create writes the record. After ErrNotSaved, the methods below have nothing to do.
	Create(ctx context.Context, a spec.Assignment, s State) error
	IsSaved() bool
	// Save returns once the record holds the state. SaveSoon leaves that for a moment, in which a later
	// state may make the write needless.
	Save(ctx context.Context, s State) error
	SaveSoon(s State)
	// Delete removes the record, and whatever it owns.
	Delete(ctx context.Context) error
	// Close gives the claim up. A record that is left is for another manager to find.
	Close()
}

// Terminal is a job's web terminal.
type Terminal interface {
	// Open lets the terminal into a pod that is ready for user code.
	Open(pod jobpod.Ref)
	// Wait returns once no one is connected, or they have had their time. GitLab ends the session with the job.
	Wait(ctx context.Context, log jobpod.Log)
}

// Pods gives handles on a job's pods. Neither method makes a call.
type Pods interface {
	// Plan returns the job's next pod. If the state already names that pod, the name is kept.
	Plan(job *spec.Job, s State, log jobpod.Log) (Pod, error)
	// Open returns a pod that the record names.
	Open(job *spec.Job, s State, ref jobpod.Ref, log jobpod.Log) Pod
}

// Pod is a handle on one pod. An error that a new pod might escape is a *jobpod.Fault.
type Pod interface {
	Ref() jobpod.Ref
	// Describe says what the pod asks for.
	Describe() string
	// Create makes a planned pod, and waits out every refusal that may pass.
	Create(ctx context.Context) error
	// Rejoin finds an opened pod, and opens the link if a predecessor may have had one.
	Rejoin(ctx context.Context) error
	// Attach returns once the helper can run stages and the pod has its running annotations.
	Attach(ctx context.Context) error
	// AwaitReady returns once the build container and the services have started too, and build has passed its probes.
	AwaitReady(ctx context.Context) error
	// WaitReason says what Create, Attach or AwaitReady is waiting for.
	WaitReason() string
	// Link is nil until the pod has been attached to.
	Link() *driver.Link

	// Commit comes before user code. From then on the pod is used for as long as it lives, even while
	// it terminates. It fails if the pod is already on its way out.
	Commit() error
	// Alive ends, with a Fault as its cause, when the pod can run nothing more.
	Alive() context.Context
	// BuildAlive ends in the same way when only the build container has died.
	BuildAlive() context.Context
	// LastAPIError is when the link was last found broken because the API server did not answer.
	LastAPIError() time.Time
	// Services says what there is to wait for before user code.
	Services() jobpod.Services
	// ReadyFor is how long ago all containers had started. It is valid once AwaitReady has succeeded.
	ReadyFor() time.Duration
	// OutOfMemory describes an OOM kill in the container.
	OutOfMemory(container string) string
	// IsScratch reports whether a folder was empty when the pod started, and goes with the pod. It is valid once Link is.
	IsScratch(folder string) bool
	// Facts makes no call.
	Facts() jobpod.Facts
	// Explain adds dead services to the job's log, and with events the pod's warnings.
	Explain(ctx context.Context, events bool)

	// Keep has the pod stay for a span after its job, and returns until when. The error is for the job's log.
	Keep(ctx context.Context, span time.Duration) (time.Time, error)
	// Delete leaves a kept pod to itself. It removes any other, and with last the job's own namespace.
	// It may follow a failed Create, and may be repeated.
	// It fails if ctx ends, or if with last it leaves something that nothing else would remove.
	Delete(ctx context.Context, last bool) error
	// Close frees the handle, and leaves the pod as it is.
	Close()
}
