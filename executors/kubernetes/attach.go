package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// dialTimeout ends a try that hangs, such as one to a kubelet that is not there.
	dialTimeout = 30 * time.Second
	// denialPatience outlasts the refusals of an API server that has just started.
	denialPatience = 15 * time.Second
	// maxUnreachable is how long a job waits for a pod that the API server shows but cannot exec into.
	maxUnreachable = 5 * time.Minute
	// quietOutage is how long a broken stream goes unmentioned.
	quietOutage = 3 * time.Second
)

// disruptionTaints mark a node that an autoscaler has already chosen to remove.
var disruptionTaints = []string{"karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"}

// isUp reports whether every container has been started, so that a script finds its services.
func isUp(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && statusOf(pod, driver.Helper).State.Running != nil
}

// attach opens the link to a pod that has a node.
func (p *jobPod) attach(ctx context.Context) error {
	// An entrypoint takes its own time, and its log cannot be read before the kubelet's report.
	early := p.pace.begin(p.tracker.pod(), !p.startup.inherited && !p.plan.HonorsEntrypoint)
	defer early.end()
	var failing time.Time
	for wait := firstRetryWait; ; {
		pod, changed := p.tracker.current()
		if !isUp(pod.Pod) {
			var guess <-chan time.Time
			if at, ok := early.next(); ok {
				guess = p.opts.Clock.After(at - p.opts.Clock.Since(p.startup.placed))
			}
			select {
			case <-guess:
			case <-changed:
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		p.startup.running = p.opts.Clock.Now()
		err := p.dial(ctx)
		switch {
		case !isUp(pod.Pod) && !errors.Is(err, driver.ErrSuperseded):
			if early.tried(err == nil); err != nil {
				continue
			}
			return nil
		case err == nil, ctx.Err() != nil, errors.Is(err, driver.ErrSuperseded):
			return err
		case failing.IsZero():
			failing = p.opts.Clock.Now()
		case isExecDenial(err) && p.opts.Clock.Since(failing) > denialPatience:
			p.fitness.doubt()
			return spec.Fail(spec.SystemFailure, "cannot attach to pod %s: %v", p.name, err)
		case p.opts.Clock.Since(failing) > quietOutage && !errors.Is(err, context.DeadlineExceeded):
			p.waitsFor("the pod runs, but cannot be attached to yet: "+err.Error(), false)
		}
		if err := p.sleep(ctx, wait); err != nil {
			return err
		}
		wait = min(2*wait, p.job.Runner.Kubernetes.GetRetryBackoffMax())
	}
}

// rejoin opens the link to a pod that has had an owner. Its log may be worth reading even if it is lost.
func (p *jobPod) rejoin(ctx context.Context) error {
	p.blameless = p.opts.Clock.Now()
	for began := p.blameless; ; {
		err := p.dial(ctx)
		if err == nil {
			return p.annotate(ctx)
		}
		if errors.Is(err, driver.ErrSuperseded) {
			return err
		}
		if err := p.broken(ctx, err, p.opts.Clock.Since(began)); err != nil {
			return err
		}
	}
}

func (p *jobPod) dial(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	p.link, err = driver.Dial(ctx, driver.Config{
		Exec: p.conn.execIn(p.namespace, p.name), Layout: p.state.Layout, Clock: p.opts.Clock,
		Nonce: string(p.tracker.pod().UID), Epoch: p.lease.owner.Epoch, Broken: p.broken, Mended: p.mended,
	})
	if link := p.link; err == nil {
		p.tasks.Go(func() {
			select {
			case <-link.Done():
				p.lose(link.Err())
			case <-p.life.Done():
			}
		})
	}
	return err
}

// broken decides whether the stream is worth another try, and waits for it.
func (p *jobPod) broken(ctx context.Context, cause error, since time.Duration) error {
	// The watch may be behind, so ask: the pod may be gone.
	if since < time.Second || p.tracker.refresh(ctx) != nil {
		p.blameless = p.opts.Clock.Now()
	}
	if p.life.Err() != nil {
		return context.Cause(p.life)
	}
	if p.opts.Clock.Since(p.blameless) > patienceFor(cause) {
		return lost("pod %s on node %s has been out of reach for %s: %v", p.name, p.tracker.pod().Spec.NodeName, since.Round(time.Second), cause)
	}
	if since > quietOutage && !p.outage {
		p.outage = true
		p.log.Warnf("The connection to the pod is broken (%v). The job goes on, and its log will follow.", cause)
	}
	return p.sleep(ctx, min(max(since/2, firstRetryWait/5), p.job.Runner.Kubernetes.GetRetryBackoffMax()))
}

func (p *jobPod) mended() {
	if p.outage {
		p.outage = false
		p.log.Infof("The connection to the pod is back.")
	}
}

func patienceFor(err error) time.Duration {
	if isExecDenial(err) {
		return denialPatience
	}
	return maxUnreachable
}

// isExecDenial reads the text, because a refused upgrade loses the error's type.
func isExecDenial(err error) bool {
	return apierrors.IsForbidden(err) || containsAny(err.Error(), `resource "pods/exec"`, "denied the request")
}

// protect sets the running annotations, and then makes sure that they did not come too late: an
// autoscaler that has tainted the node does not read them again.
func (p *jobPod) protect(ctx context.Context) error {
	if err := p.annotate(ctx); err != nil {
		return err
	}
	need := cluster.Access{Verb: "get", Resource: "nodes"}
	if p.state.Losses >= maxLosses || p.conn.wasRefused(need) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout/4)
	defer cancel()
	node, err := p.conn.Core.Nodes().Get(ctx, p.tracker.pod().Spec.NodeName, metav1.GetOptions{}) // RBAC: get nodes
	if isDenial(err) {
		p.conn.refused(need)
		p.sayOnce(fmt.Sprintf("The runner may not %s, so it cannot keep a job from starting on a node that is being removed", need))
	}
	if err != nil {
		return nil //nolint:nilerr // the job is likelier to be safe than not
	}
	if taint := disruptionOf(node); taint != "" {
		return lost("node %s is being removed (taint %s)", node.Name, taint)
	}
	return nil
}

func disruptionOf(node *corev1.Node) string {
	return find(node.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(disruptionTaints, t.Key) }).Key
}
