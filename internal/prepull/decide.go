package prepull

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// otherPoolGrace is how long another pool has to read and delete its finished pod, before its manager counts as gone.
const otherPoolGrace = 30 * time.Second

// verb is what to do about a node.
type verb int

const (
	wait verb = iota
	// pull creates a pull pod.
	pull
	// abandon deletes the pull pod gracefully, so that it stays until the kubelet has ended the pull.
	abandon
	// remove deletes the pull pod at once, which frees the node for the next image.
	remove
)

// action is the next step for a node. Only pull has an image and a policy.
type action struct {
	verb   verb
	image  string
	policy corev1.PullPolicy
}

// admission says whether the namespace has a place for pull pods.
type admission int

const (
	admitting admission = iota
	// refusing follows a refusal that any pull pod would meet.
	refusing
	// givingWay follows a quota's refusal of a job's pod.
	givingWay
)

// decide returns the next step for a node. A kubelet pulls one image at a time, so a node gets one pull pod at
// a time. It gets none while a job starts there, or the job would wait for one of our pulls before each of its own.
func decide(n *node, wanted []image, namespace admission, now time.Time) action {
	switch {
	case n.pull != nil:
		return action{verb: verbForPullPod(*n.pull, namespace, now)}
	case n.pausePod == nil, n.jobStarting, namespace != admitting, now.Before(n.nextPull), n.isRejecting(now):
		return action{verb: wait}
	}
	return nextImage(n.images, wanted, now)
}

// verbForPullPod says whether a node's pull pod is deleted now, and how.
func verbForPullPod(pod observedPod, namespace admission, now time.Time) verb {
	switch age := now.Sub(pod.since); {
	case now.Before(pod.nextDelete):
		return wait
	case pod.ours && namespace == givingWay:
		// A quota counts a terminating pod, so the pod goes at once although its pull goes on.
		return remove
	case pod.state == terminating:
		// The kubelet removes the pod when the pull has ended. A further pull would only queue, ahead of a job's.
		return wait
	case pod.state == pulling, !pod.ours && age < otherPoolGrace:
		return wait
	case pod.state == timedOut:
		return abandon
	}
	return remove
}

// nextImage picks the first image that the node has not tried, or else the one that has been due for longest.
// So an image that keeps failing cannot starve the others.
func nextImage(tried map[string]*attempts, wanted []image, now time.Time) action {
	next, due := action{verb: wait}, now
	for _, image := range wanted {
		switch a := tried[image.name]; {
		case a == nil:
			return action{pull, image.name, image.policy}
		case !a.next.Before(due):
		case a.failure != "":
			next, due = action{pull, image.name, image.policy}, a.next
		case image.refreshed:
			next, due = action{pull, image.name, corev1.PullAlways}, a.next
		}
	}
	return next
}
