package prepull

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
)

const (
	// timeLimit is how long one pull may take.
	timeLimit = 10 * time.Minute
	// slowAfter is how long a pull may take before it is reported as slow.
	slowAfter = time.Minute
	// refreshInterval is how often a node pulls a tag again.
	refreshInterval = time.Hour
	// A failed pull, or a node that has rejected a pull pod, is tried again after a wait that doubles between these two.
	firstRetry, lastRetry = 30 * time.Second, 30 * time.Minute
	// The wait is also at least this many times as long as the pull took, since it held up the node's other pulls.
	slowFailureFactor = 5
)

// overdue is the cause of a pull that has timed out.
var overdue = fmt.Sprintf("the pull has not ended after %s", timeLimit)

// node is what is known of one node.
type node struct {
	// pausePod is one of the pool's that runs there, or nil.
	pausePod *runnerPod
	// jobStarting is set while a job's pod there may have images to pull.
	jobStarting bool
	// lastUsed is when the node last had a pod of any runner.
	lastUsed time.Time

	// pull is the node's pull pod, or nil.
	pull *observedPod
	// nextPull holds back the next pull pod until the last one has had time to show up.
	nextPull time.Time
	// unseen is the pull pod that has been created and has yet to show up, or empty.
	unseen types.UID
	// images has an entry for each wanted image that the node has tried.
	images map[string]*attempts
	// rejection is set from when the kubelet has rejected a pull pod until one has run.
	rejection *rejection
}

// rejection is a kubelet's refusal to run pull pods, as on a node that has reached its limit of pods.
type rejection struct {
	cause string
	// until is when the node gets its next pull pod.
	until time.Time
	waits *backoff.Backoff
}

// observedPod is a pull pod, with the time at which it was first seen in its state.
type observedPod struct {
	pullPod

	// ours is set if the pod is this pool's.
	ours  bool
	since time.Time
	// underWaySince is when the pod was first seen pulling. It is zero once the pull has a result. A pod that is
	// deleted before then is still under way, since its kubelet goes on.
	underWaySince time.Time
	// nextDelete keeps a deletion from being repeated before it has had time to show.
	nextDelete time.Time
}

// attempts is what has come of pulling one image to one node.
type attempts struct {
	// failure is why the node lacks the image. It is empty once a pull has worked.
	failure string
	// stale is why the last refresh has failed, which leaves the node with an older copy.
	stale string
	// next is when the image is due again.
	next  time.Time
	waits *backoff.Backoff
}

// result is the end of one pull.
type result struct {
	image string
	// failure is empty if the node has pulled the image.
	failure string
	// rejected is set if the failure is the node's, and not the image's.
	rejected bool
	took     time.Duration
}

// observe takes in the node's pull pod, or nil. If that ends a pull of this pool's, it returns the result.
func (n *node) observe(pod *pullPod, poolID string, now time.Time) *result {
	if pod == nil {
		n.pull = nil
		return nil
	}
	if n.pull == nil || n.pull.uid != pod.uid {
		n.pull = &observedPod{ours: pod.pool == poolID}
		if n.pull.ours && pod.state != terminating {
			n.pull.underWaySince = now
		}
	}
	known, seen := n.pull, *pod
	took := known.underWayFor(now)
	if seen.state == pulling && (known.state == timedOut || known.state == pulling && now.Sub(known.since) >= timeLimit) {
		seen.state, seen.cause = timedOut, overdue
	}
	if seen.state != known.state {
		known.pullPod, known.since, known.nextDelete = seen, now, time.Time{}
		n.nextPull, n.unseen = time.Time{}, ""
	}
	switch {
	case known.underWaySince.IsZero(), seen.state == pulling, seen.state == terminating && took < timeLimit:
		return nil
	case seen.state == terminating:
		seen.cause = overdue
	}
	known.underWaySince = time.Time{}
	return &result{image: seen.image, failure: seen.cause, rejected: seen.state == rejected, took: took}
}

// underWayFor is zero unless the pod is pulling for this pool.
func (p *observedPod) underWayFor(now time.Time) time.Duration {
	if p.underWaySince.IsZero() {
		return 0
	}
	return now.Sub(p.underWaySince)
}

// slowAt reports whether the node has been pulling image for this pool for slowAfter or longer.
func (n *node) slowAt(image string, now time.Time) bool {
	return n.pull != nil && n.pull.image == image && n.pull.underWayFor(now) >= slowAfter
}

// recordRejection holds back every image from the node, since each would meet the same.
func (n *node) recordRejection(cause string, now time.Time) {
	if n.rejection == nil {
		n.rejection = &rejection{waits: backoff.New(firstRetry, lastRetry)}
	}
	n.rejection.cause, n.rejection.until = cause, now.Add(n.rejection.waits.Next())
}

func (n *node) isRejecting(now time.Time) bool {
	return n.rejection != nil && now.Before(n.rejection.until)
}

// record sets when the image is due again. A node that fails to refresh an image still has it.
func (n *node) record(r result, now time.Time) {
	n.rejection = nil
	a, tried := n.images[r.image]
	if r.failure == "" || tried && a.failure == "" {
		n.images[r.image] = &attempts{stale: r.failure, next: now.Add(refreshInterval)}
		return
	}
	if !tried {
		a = &attempts{waits: backoff.New(firstRetry, lastRetry)}
		n.images[r.image] = a
	}
	a.failure, a.next = r.failure, now.Add(max(a.waits.Next(), slowFailureFactor*r.took))
}
