package prepull

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clocktest "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

// fakePods keeps a namespace's pull pods.
type fakePods struct {
	corev1client.CoreV1Interface
	corev1client.PodInterface

	live []pullPod
	// made has the node and the image of each pod so far.
	made []string
}

func (f *fakePods) Pods(string) corev1client.PodInterface { return f }

func (f *fakePods) Create(_ context.Context, pod *corev1.Pod, _ metav1.CreateOptions) (*corev1.Pod, error) {
	pod.UID = uuid.NewUUID()
	facts := readPullPod(pod)
	f.live, f.made = append(f.live, facts), append(f.made, facts.node+" "+facts.image)
	return pod, nil
}

func (f *fakePods) Delete(_ context.Context, name string, options metav1.DeleteOptions) error {
	f.live = slices.DeleteFunc(f.live, func(pod pullPod) bool { return pod.name == name && pod.uid == *options.Preconditions.UID })
	return nil
}

// fakePool keeps the pool's Deployment.
type fakePool struct {
	appsclient.AppsV1Interface
	appsclient.DeploymentInterface

	stored appsv1.Deployment
}

func (f *fakePool) Deployments(string) appsclient.DeploymentInterface { return f }

func (f *fakePool) Get(context.Context, string, metav1.GetOptions) (*appsv1.Deployment, error) {
	return f.stored.DeepCopy(), nil
}

func (f *fakePool) List(context.Context, metav1.ListOptions) (*appsv1.DeploymentList, error) {
	return &appsv1.DeploymentList{Items: []appsv1.Deployment{f.stored}}, nil
}

func (f *fakePool) Update(_ context.Context, d *appsv1.Deployment, _ metav1.UpdateOptions) (*appsv1.Deployment, error) {
	f.stored = *d
	return d, nil
}

// fixture is a reconciler that wants the helper's image, "large" and "small", with a pause pod on the node n1.
type fixture struct {
	t          *testing.T
	reconciler *reconciler
	plan       *Plan
	client     *cluster.Client
	pods       *fakePods
	pausePods  []runnerPod
	// fullNode is the node whose kubelet rejects each pod, if any.
	fullNode string
	clock    *clocktest.FakeClock
	log      *logtest.Hook
}

func newFixture(t *testing.T) *fixture {
	log, hook := logtest.NewNullLogger()
	f := &fixture{
		t: t, plan: planFor(t, `autoscaler.prepull_images = ["large", "small"]`+withPool),
		pods: &fakePods{}, clock: clocktest.NewFakeClock(noon), log: hook,
	}
	f.client = &cluster.Client{Core: f.pods, Apps: &fakePool{}}
	puller := New(Options{Runner: f.plan.runner, InPool: inPool, Log: log, Clock: f.clock, Metrics: NewMetrics(prometheus.NewRegistry())})
	f.reconciler = puller.newReconciler(&kube.Client{API: f.client}, "ci")
	f.addPausePod("n1")
	return f
}

func (f *fixture) addPausePod(node string) {
	f.pausePods = append(f.pausePods, runnerPod{node: node, uid: types.UID("pause-" + node), pauseLabels: ourLabels})
}

func (f *fixture) pass() {
	f.reconciler.pass(f.t.Context(), f.plan, f.pausePods, slices.Clone(f.pods.live))
}

// run makes passes for so long. A pull ends at once, unless it is of the image stuck.
func (f *fixture) run(d time.Duration, stuck string) {
	for range d / passInterval {
		f.pass()
		for i, pod := range f.pods.live {
			switch {
			case pod.node == f.fullNode:
				f.pods.live[i].state, f.pods.live[i].cause = rejected, "OutOfpods: full"
			case pod.image != stuck:
				f.pods.live[i].state = pulled
			}
		}
		f.clock.Step(passInterval)
	}
}

func (f *fixture) nodesIn(image, state string) float64 {
	status := f.reconciler.status
	return testutil.ToFloat64(status.metrics.nodes.MustCurryWith(status.labels).WithLabelValues(image, state))
}

// failures returns what doctor reads.
func (f *fixture) failures() []Failure {
	failures, _, err := f.plan.Failures(f.t.Context(), f.client)
	require.NoError(f.t, err)
	return failures
}

func TestASlowImageIsNamedInTheLogInTheMetricAndForDoctor(t *testing.T) {
	f := newFixture(t)
	f.run(slowAfter, "large")
	require.Empty(t, f.log.Entries)
	require.Empty(t, f.failures())

	f.run(slowAfter, "large")
	require.Len(t, f.log.Entries, 1)
	assert.Contains(t, f.log.LastEntry().Message, "An image is slow to pull")
	assert.EqualValues(t, map[string]any{"image": "large", "node": "n1"}, f.log.LastEntry().Data)
	assert.InDelta(t, 1, f.nodesIn("large", "slow"), 0)
	assert.Equal(t, []Failure{{Image: "large", Node: "n1", Cause: "the pull is still under way after 1m0s"}}, f.failures())

	f.run(time.Minute, "")
	assert.Zero(t, f.nodesIn("large", "slow"))
	assert.InDelta(t, 1, f.nodesIn("large", "pulled"), 0)
	assert.Empty(t, f.failures())
}

func TestAnImageThatWasSlowComesLastOnTheNextNode(t *testing.T) {
	for name, wait := range map[string]time.Duration{"just after its pull": time.Minute, "after a quick refresh": refreshInterval + time.Minute} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.run(2*slowAfter, "large")
			f.run(wait, "")
			f.pods.made = nil
			f.addPausePod("n2")
			f.run(time.Minute, "")
			assert.Equal(t, []string{"n2 helper", "n2 small", "n2 large"}, f.pods.made)
		})
	}
}

func TestASlowPullCountsAlthoughAJobHasTakenItsPausePod(t *testing.T) {
	f := newFixture(t)
	f.run(slowAfter/2, "large")
	f.pods.live[0].state = terminating
	f.run(slowAfter, "large")
	assert.InDelta(t, 1, f.nodesIn("large", "slow"), 0)
	f.run(timeLimit, "large")
	assert.Equal(t, []Failure{{Image: "large", Node: "n1", Cause: "the pull has not ended after 10m0s"}}, f.failures())
	assert.Equal(t, []string{"n1 helper", "n1 large"}, f.pods.made, "nothing queues behind it")
}

func TestAHangingImageIsTriedOnOneNodeAtATime(t *testing.T) {
	f := newFixture(t)
	f.run(timeLimit+time.Minute, "large")
	f.pausePods = nil
	f.run(2*forgetAfter, "large")
	require.Empty(t, f.reconciler.nodes)

	f.pods.made = nil
	f.addPausePod("n2")
	f.addPausePod("n3")
	f.run(time.Minute, "large")
	assert.ElementsMatch(t, []string{"n2 helper", "n2 small", "n3 helper", "n3 small"}, f.pods.made)
	assert.InDelta(t, 2, f.nodesIn("large", "failed"), 0)
	assert.Equal(t, []Failure{{Image: "large", Node: "n1", Cause: "the pull has not ended after 10m0s"}}, f.failures())

	f.run(slowFailureFactor*timeLimit, "large")
	assert.Len(t, f.pods.made, 5)
	f.run(time.Minute, "")
	assert.InDelta(t, 2, f.nodesIn("large", "pulled"), 0, "once it works, the other nodes follow")
}

func TestANodeThatRejectsPullPodsCountsAgainstNoImage(t *testing.T) {
	f := newFixture(t)
	f.plan.Recent, f.fullNode = 1, "n1"
	for _, image := range []string{"often", "often", "seldom"} {
		f.reconciler.recent.Record([]string{image}, noon)
	}
	f.run(2*firstRetry, "")
	assert.Equal(t, []string{"n1 helper", "n1 helper"}, f.pods.made, "the node waits, and not each of its images")
	require.Len(t, f.log.Entries, 1)
	assert.Regexp(t, "A node has rejected .* OutOfpods: full", f.log.LastEntry().Message)
	assert.InDelta(t, 1, f.nodesIn("large", "failed"), 0)
	assert.Contains(t, f.failures(), Failure{Image: "large", Node: "n1", Cause: "its kubelet has rejected the pod that pulls images: OutOfpods: full"})

	f.addPausePod("n2")
	f.run(time.Minute, "")
	assert.InDelta(t, 1, f.nodesIn("often", "pulled"), 0)
	assert.NotContains(t, f.pods.made, "n2 seldom", "no recent image has lost its place")

	f.fullNode = ""
	f.run(10*firstRetry, "")
	assert.InDelta(t, 2, f.nodesIn("often", "pulled"), 0)
	assert.Empty(t, f.failures())
}

func TestWhenATimeoutIsPutDownToTheImage(t *testing.T) {
	timeout := result{failure: "overdue", took: timeLimit}
	for name, c := range map[string]struct {
		results []result // a minute apart
		want    bool
	}{
		"a timeout":                            {[]result{timeout}, true},
		"another node has pulled it meanwhile": {[]result{{}, timeout}, false},
		"a pull has worked since":              {[]result{timeout, {}}, false},
		"it now fails at once":                 {[]result{timeout, {failure: "not found"}}, false},
		"it now fails slowly":                  {[]result{timeout, {failure: "reset", took: slowAfter}}, true},
	} {
		r, now := new(reputation), noon
		for _, result := range c.results {
			now = now.Add(time.Minute)
			r.record("n", result, now)
		}
		assert.Equal(t, c.want, r.isHeldBack(now), name)
	}
}

func TestAFailedRefreshIsNamed(t *testing.T) {
	f := newFixture(t)
	f.run(refreshInterval+time.Minute/2, "")
	f.reconciler.record("n1", result{image: "large", failure: "denied"})
	f.pass()
	assert.InDelta(t, 1, f.nodesIn("large", "stale"), 0)
	assert.Contains(t, f.log.LastEntry().Message, "Cannot pull an image again")
	assert.Equal(t, []Failure{{Image: "large", Node: "n1", Cause: "it keeps an older copy, since the refresh has failed: denied"}}, f.failures())
}

func TestAGapBetweenPasses(t *testing.T) {
	for name, c := range map[string]struct {
		pausePod types.UID
		pulls    int
	}{
		"a node with the same pause pod still has its images": {"pause-n1", 0},
		"a node with another pause pod may be new":            {"another", 3},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.run(time.Minute, "")
			f.pods.made = nil
			f.clock.Step(forgetAfter)
			f.pausePods[0].uid = c.pausePod
			f.run(time.Minute, "")
			assert.Len(t, f.pods.made, c.pulls)
		})
	}
}

func TestStoppingLeavesNoPullPod(t *testing.T) {
	for name, passes := range map[string]int{"one that has just been made": 1, "one that the watch has shown": 2} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for range passes {
				f.pass()
			}
			require.Len(t, f.pods.live, 1)
			f.reconciler.abandonAll(t.Context())
			assert.Empty(t, f.pods.live)
		})
	}
}
