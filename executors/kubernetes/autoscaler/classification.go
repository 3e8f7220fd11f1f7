package autoscaler

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gitlabrunner/gitlab-runner/internal/poolrecord"
)

// moveTimeout is how long inherited pods stay if their replacements do not start.
const moveTimeout = time.Minute

// classification has a namespace's pools by ownership. At most one is owned, shared or unconfirmed.
type classification map[ownership][]*appsv1.Deployment

func (c classification) has(state ownership) bool { return len(c[state]) > 0 }

// held returns the pools that are ours to write.
func (c classification) held() []*appsv1.Deployment { return slices.Concat(c[owned], c[inherited]) }

// others returns the pools that other managers hold.
func (c classification) others() []*appsv1.Deployment {
	return slices.Concat(c[shared], c[unconfirmed], c[awaited], c[foreign])
}

// ready counts the pause pods that hold room for this manager's jobs.
func (c classification) ready() int {
	sameName := countPods(slices.Concat(c[shared], c[unconfirmed])...)
	return countPods(c.held()...).ready + max(sameName.ready, largestHolder(c[awaited]).ready)
}

// selectors returns those of the pools that count as this manager's.
func (c classification) selectors() (selectors []labels.Selector) {
	for _, d := range slices.Concat(c.held(), c[shared], c[unconfirmed], c[awaited]) {
		selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
		if err == nil {
			selectors = append(selectors, selector)
		}
	}
	return selectors
}

// sizes splits target between the owned pool and each inherited one. A selector cannot change, so pods
// move as in a rollout with no surge: some old pods go, and more follow as new ones start.
func (c classification) sizes(target int, movingFor time.Duration) (ownSize int, inheritedSizes []int) {
	if !c.has(inherited) {
		return max(target-largestHolder(c[awaited]).replicas, 0), nil
	}
	keep := max(target-max(target*rollPercent/100, 1)-countPods(c[owned]...).ready, 0)
	if movingFor >= moveTimeout {
		keep = 0
	}
	for _, d := range c[inherited] {
		size := min(countPods(d).ready, keep)
		keep, target = keep-size, target-size
		inheritedSizes = append(inheritedSizes, size)
	}
	return target, inheritedSizes
}

// podCounts has the pods that are asked for, those that exist and so use quota, and those that run.
type podCounts struct{ replicas, existing, ready int }

// countPods leaves out pods that a status still counts, but that a scale-down is about to remove.
func countPods(pools ...*appsv1.Deployment) (total podCounts) {
	for _, d := range pools {
		total.replicas += replicas(d)
		total.existing += min(int(d.Status.Replicas), replicas(d))
		total.ready += min(int(d.Status.ReadyReplicas), replicas(d))
	}
	return total
}

// largestHolder returns the highest counts that any one manager has among pools.
func largestHolder(pools []*appsv1.Deployment) (most podCounts) {
	byHolder := map[string][]*appsv1.Deployment{}
	for _, d := range pools {
		byHolder[poolrecord.HolderOf(d)] = append(byHolder[poolrecord.HolderOf(d)], d)
		n := countPods(byHolder[poolrecord.HolderOf(d)]...)
		most = podCounts{max(most.replicas, n.replicas), max(most.existing, n.existing), max(most.ready, n.ready)}
	}
	return most
}
