package pod

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// dialTimeout ends a try that hangs, such as one to a kubelet that is not there.
	dialTimeout = 30 * time.Second
	firstRedial = 50 * time.Millisecond
	// denialPatience outlasts the refusals of an API server that has just started.
	denialPatience = 15 * time.Second
	// maxUnreachable is how long a job waits for a pod that the API server shows but cannot exec into.
	maxUnreachable = 5 * time.Minute
	// The waits between the tries at attaching that follow the first three.
	firstLaterAttach, maxEarlyAttachWait = 500 * time.Millisecond, 4 * time.Second
	// quietOutage is how long a broken stream goes unmentioned.
	quietOutage = 3 * time.Second
)

var errGone = errors.New("the pod is gone")

// stream opens the link to a pod's driver, and decides for how long a broken one is tried again.
type stream struct {
	api      api
	layout   driver.Layout
	tracker  *tracker
	progress *progress
	alive    context.Context
	link     *driver.Link

	apiError atomic.Pointer[time.Time]

	// The rest belongs to whoever is opening a session.
	waits       *backoff.Backoff
	lastTry     time.Time
	unreachable time.Duration // how long the pod has failed to answer while the API server did
	warned      bool
}

// attach opens the link to a pod that has a node.
func (s *stream) attach(ctx context.Context) error {
	opts, canRun, waits := s.api.opts, helperRuns, earlyAttachWaits(s.tracker.pod())
	if opts.HelperNeedsBuild || hasPostStart(s.tracker.pod()) {
		// Only the kubelet knows when a hook is done, and an entrypoint's log cannot be read before its report.
		canRun, waits = isUp, slices.Values[[]time.Duration](nil)
	}
	unreported, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		s.tracker.await(unreported, canRun)
	}()
	for wait := range waits {
		if backoff.Sleep(unreported, wait) != nil {
			break
		}
		if opts.EarlyAttaches.try(unreported, func() error { return s.dial(ctx) }) {
			return nil
		}
	}
	<-unreported.Done()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return s.attachReported(ctx)
}

// earlyAttachWaits gives the wait before each early try at attaching, from when the pod got its node. A kubelet
// reports a running container up to a second late, while exec works at once.
func earlyAttachWaits(pod *corev1.Pod) iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		more := yield(550*time.Millisecond) && yield(150*time.Millisecond) && yield(250*time.Millisecond)
		// The kubelet reports nothing until it has pulled the images of all later containers too, so we keep trying.
		more = more && pod.Spec.Containers[len(pod.Spec.Containers)-1].Name != driver.Helper
		for later := backoff.New(firstLaterAttach, maxEarlyAttachWait); more; {
			more = yield(later.Next())
		}
	}
}

// attachReported opens the link to a pod whose helper the kubelet has reported running.
func (s *stream) attachReported(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go s.feedEntrypoint(ctx)
	began, waits := time.Now(), backoff.New(firstRedial, s.api.opts.Config.GetRetryBackoffMax())
	for {
		err := s.dial(ctx)
		switch {
		case err == nil, ctx.Err() != nil:
			return err
		case isExecDenial(err) && time.Since(began) > denialPatience:
			s.api.opts.Watches.OnError()
			return spec.Fail(spec.SystemFailure, "cannot attach to pod %s: %v", s.api.name, err)
		case time.Since(began) > quietOutage && !errors.Is(err, context.DeadlineExceeded):
			s.progress.waitFor("the pod runs, but cannot be attached to yet: " + err.Error())
		}
		if err := waits.Wait(ctx); err != nil {
			return err
		}
	}
}

// rejoin opens the link to a pod that has had an owner, whose log may be worth reading even if it is lost.
// Unless it must succeed, it tries once.
func (s *stream) rejoin(ctx context.Context, must bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go s.feedEntrypoint(ctx)
	for began := time.Now(); ; {
		err := s.dial(ctx)
		if err == nil || !must {
			s.onReconnect()
			return nil
		}
		if err := s.onDisconnect(ctx, err, time.Since(began)); err != nil {
			return err
		}
	}
}

func (s *stream) dial(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	opts, began := s.api.opts, time.Now()
	link, err := driver.Dial(ctx, driver.Config{
		Exec: opts.Client.Exec(s.api.namespace, s.api.name), Layout: s.layout, Clock: clock.RealClock{},
		Nonce: string(s.tracker.pod().UID), Epoch: opts.Owner.Epoch(), HelperOnly: !opts.HelperNeedsBuild, OutputLimit: opts.OutputLimit,
		CheckOwner: s.api.fenced(func(context.Context) error { return nil }), Verify: s.api.fenced(s.verify),
		OnDisconnect: s.onDisconnect, OnReconnect: s.onReconnect,
	})
	if err == nil {
		s.link = link
		s.progress.attachTook(time.Since(began))
	}
	return err
}

// verify checks that a session leads to our pod. A deleted pod never comes back, so if the pod of that name
// has our UID after the session opened, it had it when the session opened too.
func (s *stream) verify(ctx context.Context) error {
	if err := s.tracker.refresh(ctx); err != nil {
		return err
	}
	if pod, _ := s.tracker.current(); pod.gone {
		return errGone
	}
	return nil
}

// onDisconnect decides whether the stream is worth another try, and waits for it.
func (s *stream) onDisconnect(ctx context.Context, cause error, since time.Duration) error {
	now := time.Now()
	if s.waits == nil || now.Sub(s.lastTry) > 2*dialTimeout {
		// The waits keep growing while a job breaks each new stream at once.
		s.waits = backoff.New(firstRedial, s.api.opts.Config.GetRetryBackoffMax())
	}
	// The watch may be behind, so ask whether the pod is gone.
	var apiErr error
	if since >= time.Second {
		apiErr = s.tracker.refresh(ctx)
	}
	switch {
	case since < time.Second:
		s.unreachable = 0
	case apiErr != nil && s.api.isOutage(apiErr):
		s.unreachable = 0
		s.apiError.Store(new(s.api.opts.Owner.Now()))
	default:
		// The time for which this process was frozen does not count.
		s.unreachable += min(now.Sub(s.lastTry), since, 2*dialTimeout)
	}
	s.lastTry = now

	patience := maxUnreachable
	if isExecDenial(cause) {
		patience = denialPatience
	}
	switch {
	case s.alive.Err() != nil:
		return context.Cause(s.alive)
	case s.unreachable > patience:
		node := s.tracker.pod().Spec.NodeName
		return s.api.explainLoss(ctx, node, lost(spec.CauseSystem, "pod %s on node %s has been out of reach for %s: %v", s.api.name, node, since.Round(time.Second), cause))
	case since > quietOutage && !s.warned:
		s.warned = true
		s.api.opts.Log.Warnf("The connection to the pod is broken (%v). The job goes on, and its log will follow.", cause)
	}
	return s.waits.Wait(ctx)
}

func (s *stream) onReconnect() {
	if s.warned {
		s.warned = false
		s.api.opts.Log.Infof("The connection to the pod is back.")
	}
}

func (s *stream) lastAPIError() time.Time {
	if at := s.apiError.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

// isExecDenial reads the text, because a refused upgrade loses the error's type.
func isExecDenial(err error) bool {
	return apierrors.IsForbidden(err) || containsAny(err.Error(), `resource "pods/exec"`, `resource "pods/attach"`, "denied the request")
}
