package prepull

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/prepull/imagelist"
)

const (
	// callGap lets a call show its effect, also where pods are polled, before it is made again for a node.
	callGap = pollInterval + 5*time.Second
	// While the cluster refuses every pull pod, the wait between tries doubles between these two.
	firstRefusalWait, lastRefusalWait = 2 * time.Second, 2 * time.Minute
	refusalLogInterval                = 10 * time.Minute
	// quotaHold is how long no pull pod is made after a quota has refused a job's pod. The pool grows back sooner,
	// and so gets the room first.
	quotaHold = 30 * time.Second
)

// reconciler takes each node one step further in each pass. It is not safe for concurrent use.
type reconciler struct {
	pods   corev1client.PodInterface
	clock  clock.PassiveClock
	log    logrus.FieldLogger
	recent *imagelist.Recent
	status *status
	inPool func(labels.Set) bool
	// quotaFullAt returns when a quota last refused a job's pod.
	quotaFullAt func() time.Time

	nodes       nodes
	reputations reputations
	// wanted names the images of the last pass.
	wanted []string
	// No pull pod is made before refusedUntil.
	refusedUntil time.Time
	refusalWaits *backoff.Backoff
	refusalLog   rate.Sometimes
}

func (r *reconciler) pass(ctx context.Context, plan *Plan, runnerPods []runnerPod, pullPods []pullPod) {
	now := r.clock.Now()
	results := r.nodes.observe(plan.poolID(), r.inPool, runnerPods, pullPods, now)
	coverageOf := func(image string) coverage { return r.nodes.coverage(image, r.reputations.of(image), now) }
	wanted := plan.wanted(r.recent.Ranking(r.wanted, now), coverageOf)
	r.wanted = nil
	for _, image := range wanted {
		r.wanted = append(r.wanted, image.name)
	}
	r.nodes.keepOnly(r.wanted)
	r.reputations.keepOnly(r.wanted)
	r.status.use(plan)
	for name, result := range results {
		if result.rejected {
			r.recordRejection(name, result.failure)
		} else {
			r.record(name, result)
		}
	}

	isHeldBack := func(i image) bool { return r.reputations.of(i.name).isHeldBack(now) }
	for name, n := range r.nodes {
		if ctx.Err() == nil {
			wanted = slices.DeleteFunc(wanted, isHeldBack)
			r.step(ctx, plan, name, decide(n, wanted, r.admission(), r.clock.Now()))
		}
	}
	covered := map[string]coverage{}
	for _, image := range r.wanted {
		covered[image] = coverageOf(image)
		if covered[image].slow > 0 {
			r.reputations.of(image).slowAt = now
		}
	}
	r.status.update(ctx, covered, r.clock.Now())
}

// record leaves out an image that is not wanted. Whoever may create pods could have named it.
func (r *reconciler) record(node string, result result) {
	if !slices.Contains(r.wanted, result.image) {
		return
	}
	n, log := r.nodes[node], r.log.WithFields(logrus.Fields{"image": result.image, "node": node})
	n.record(result, r.clock.Now())
	r.reputations.of(result.image).record(node, result, r.clock.Now())
	if result.failure == "" {
		r.status.count(resultPulled)
		log.Debug("Pulled an image ahead of jobs")
		return
	}
	r.status.count(resultFailed)
	if n.images[result.image].failure == "" {
		log.Warnf("Cannot pull an image again, so the node keeps the one that it has: %s", result.failure)
	}
}

// recordRejection warns once for each series of rejections by a node.
func (r *reconciler) recordRejection(node, cause string) {
	if r.nodes[node].rejection == nil {
		r.log.WithField("node", node).Warnf("A node has rejected the pod that pulls images ahead of jobs; trying again later: %s", cause)
	}
	r.nodes[node].recordRejection(cause, r.clock.Now())
	r.status.count(resultRefused)
}

func (r *reconciler) admission() admission {
	switch now := r.clock.Now(); {
	case now.Sub(r.quotaFullAt()) < quotaHold:
		return givingWay
	case now.Before(r.refusedUntil):
		return refusing
	}
	return admitting
}

func (r *reconciler) step(ctx context.Context, plan *Plan, node string, a action) {
	switch n := r.nodes[node]; a.verb {
	case wait:
	case abandon, remove:
		r.delete(ctx, node, n.pull.uid, a.verb)
		n.pull.nextDelete = r.clock.Now().Add(callGap)
	case pull:
		pod := plan.pod(node, a.image, a.policy)
		pod.OwnerReferences = ownedBy(n.pausePod.name, n.pausePod.uid)
		made, err := create(ctx, r.pods, pod, metav1.CreateOptions{})
		if err == nil {
			n.unseen = made.UID
			r.reputations.of(a.image).postponeNextTry(r.clock.Now())
		}
		r.recordCreate(node, a.image, err)
	}
}

// recordCreate tells a refusal of one image, as by an admission policy, from one that any pull pod would meet.
func (r *reconciler) recordCreate(node, image string, err error) {
	now := r.clock.Now()
	switch {
	case err == nil:
		r.nodes[node].nextPull = now.Add(callGap)
		r.refusalWaits.Reset()
	case apierrors.IsAlreadyExists(err):
		// Another pool has been quicker.
		r.nodes[node].nextPull = now.Add(callGap)
	case kube.KindOf(err) == kube.Final:
		r.record(node, result{image: image, failure: oneLine("its pod is refused: " + err.Error())})
	default:
		r.refusedUntil = now.Add(r.refusalWaits.Next())
		r.status.count(resultRefused)
		r.refusalLog.Do(func() {
			r.log.WithError(err).Warn("Cannot create the pods that pull images ahead of jobs; trying again")
		})
	}
}

func (r *reconciler) delete(ctx context.Context, node string, uid types.UID, how verb) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	// The node's next pull pod has the same name.
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}}
	if how == remove {
		options.GracePeriodSeconds = new(int64(0))
	}
	err := r.pods.Delete(ctx, podName(node), options) // RBAC: delete pods
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		r.refusalLog.Do(func() { r.log.WithError(err).Warn("Cannot delete a pod that has pulled an image; trying again") })
	}
}

// abandonAll deletes this pool's pull pods, when no further pass will.
func (r *reconciler) abandonAll(ctx context.Context) {
	for name, n := range r.nodes {
		switch {
		case n.unseen != "":
			r.delete(ctx, name, n.unseen, abandon)
		case n.pull != nil && n.pull.ours && n.pull.state != terminating:
			r.delete(ctx, name, n.pull.uid, abandon)
		}
	}
}
