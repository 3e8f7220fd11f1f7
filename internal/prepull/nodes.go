package prepull

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// forgetAfter is how long a node with no pod of a runner is remembered. A new node may come under the same
// name, with an empty disk.
const forgetAfter = time.Minute

// nodes has what is known of each node, by name.
type nodes map[string]*node

func (ns nodes) use(name string, now time.Time) *node {
	if ns[name] == nil {
		ns[name] = &node{images: map[string]*attempts{}}
	}
	ns[name].lastUsed = now
	return ns[name]
}

// forgetUnused keeps a node that still has the same pause pod, however long ago the last pass was.
func (ns nodes) forgetUnused(runnerPods []runnerPod, now time.Time) {
	for _, pod := range runnerPods {
		if n := ns[pod.node]; n != nil && n.pausePod != nil && n.pausePod.uid == pod.uid {
			n.lastUsed = now
		}
	}
	maps.DeleteFunc(ns, func(_ string, n *node) bool { return now.Sub(n.lastUsed) >= forgetAfter })
}

// observe takes in the namespace's pods, and returns the results of the pulls that have ended, by node.
func (ns nodes) observe(poolID string, inPool func(labels.Set) bool, runnerPods []runnerPod, pullPods []pullPod, now time.Time) map[string]result {
	ns.forgetUnused(runnerPods, now)
	for _, n := range ns {
		n.pausePod, n.jobStarting = nil, false
	}
	for _, pod := range runnerPods {
		if pod.node == "" {
			continue
		}
		n := ns.use(pod.node, now)
		if pod.pauseLabels != nil && inPool(pod.pauseLabels) {
			n.pausePod = &pod
		}
		// A pod that will never start must not hold the node back for good.
		n.jobStarting = n.jobStarting || now.Sub(pod.startingSince) < timeLimit
	}

	pulls := map[string]*pullPod{}
	for _, pod := range pullPods {
		if pod.name == podName(pod.node) {
			ns.use(pod.node, now)
			pulls[pod.node] = &pod
		}
	}
	results := map[string]result{}
	for name, n := range ns {
		if r := n.observe(pulls[name], poolID, now); r != nil {
			results[name] = *r
		}
	}
	return results
}

// keepOnly forgets the images that are no longer wanted.
func (ns nodes) keepOnly(wanted []string) {
	for _, n := range ns {
		maps.DeleteFunc(n.images, func(image string, _ *attempts) bool { return !slices.Contains(wanted, image) })
	}
}

// coverage counts the pool's nodes by what has come of one image there.
type coverage struct {
	pulled, stale, waiting, slow, failed int
	// rejected counts the nodes that lack the image because they run no pull pod.
	rejected int
	// wasSlow is set if any node has been slow to pull the image of late.
	wasSlow bool
	// failure is that of one node. A failed pull comes first, then a slow one, a rejection and a stale image.
	failure Failure
}

func (c coverage) failedOrSlow() bool { return c.failed+c.slow > 0 }

func (ns nodes) coverage(image string, known *reputation, now time.Time) coverage {
	c := coverage{wasSlow: known.isSlow(now)}
	var ofFailed, ofSlow, ofRejected, ofStale Failure
	for name, n := range ns {
		switch a := n.images[image]; {
		case a != nil && a.failure != "":
			// The failure counts while the node is remembered, so that it does not end each time a job takes the pause pod.
			c.failed++
			ofFailed = Failure{Image: image, Node: name, Cause: a.failure}
		case n.slowAt(image, now):
			c.slow++
			ofSlow = Failure{Image: image, Node: name, Cause: fmt.Sprintf("the pull is still under way after %s", slowAfter)}
		case n.pausePod == nil:
		case a == nil && known.hang != nil:
			c.failed++
			ofFailed = *known.hang
		case a == nil && n.rejection != nil:
			c.rejected++
			ofRejected = Failure{Image: image, Node: name, Cause: "its kubelet has rejected the pod that pulls images: " + n.rejection.cause}
		case a == nil:
			c.waiting++
		case a.stale != "":
			c.stale++
			ofStale = Failure{Image: image, Node: name, Cause: "it keeps an older copy, since the refresh has failed: " + a.stale}
		default:
			c.pulled++
		}
	}
	c.failure = cmp.Or(ofFailed, ofSlow, ofRejected, ofStale)
	return c
}
