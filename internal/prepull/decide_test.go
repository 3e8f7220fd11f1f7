package prepull

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var noon = time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)

func TestDecide(t *testing.T) {
	const first = corev1.PullIfNotPresent
	wanted := []image{{"tag", first, true}, {"digest", first, false}}
	pause, soon := &runnerPod{}, noon.Add(time.Second)
	ago := func(d time.Duration) time.Time { return noon.Add(-d) }
	tried := func(tag, digest *attempts) node {
		return node{pausePod: pause, images: map[string]*attempts{"tag": tag, "digest": digest}}
	}
	ours := func(s state, age time.Duration) node {
		return node{pausePod: pause, pull: &observedPod{pullPod: pullPod{state: s}, ours: true, since: ago(age)}}
	}
	theirs := func(s state, age time.Duration) node {
		n := ours(s, age)
		n.pull.ours = false
		return n
	}
	for name, c := range map[string]struct {
		node      node
		namespace admission
		want      action
	}{
		"a new node gets the first image":      {node: node{pausePod: pause}, want: action{pull, "tag", first}},
		"a node with no pause pod gets none":   {},
		"a starting job goes first":            {node: node{pausePod: pause, jobStarting: true}},
		"the last pod has yet to show":         {node: node{pausePod: pause, nextPull: soon}},
		"the node has just rejected a pod":     {node: node{pausePod: pause, rejection: &rejection{until: soon}}},
		"it did so a while ago":                {node: node{pausePod: pause, rejection: &rejection{until: ago(1)}}, want: action{pull, "tag", first}},
		"the namespace refuses pods":           {node: node{pausePod: pause}, namespace: refusing},
		"a job needs the quota":                {node: node{pausePod: pause}, namespace: givingWay},
		"an untried image goes before a retry": {node: tried(&attempts{failure: "x", next: ago(time.Hour)}, nil), want: action{pull, "digest", first}},
		"nothing is due":                       {node: tried(&attempts{next: soon}, &attempts{failure: "x", next: soon})},
		"a tag is pulled again":                {node: tried(&attempts{next: ago(1)}, &attempts{next: soon}), want: action{pull, "tag", corev1.PullAlways}},
		"a digest is not pulled again":         {node: tried(&attempts{next: soon}, &attempts{next: ago(1)})},
		"what has been due longest goes first": {node: tried(&attempts{next: ago(1)}, &attempts{failure: "x", next: ago(2)}), want: action{pull, "digest", first}},

		"one image at a time":               {node: ours(pulling, time.Minute)},
		"a pod that has pulled goes":        {node: ours(pulled, 0), want: action{verb: remove}},
		"a pod that has failed goes":        {node: ours(failed, 0), want: action{verb: remove}},
		"a pod that is rejected goes":       {node: ours(rejected, 0), want: action{verb: remove}},
		"a pull that takes too long ends":   {node: ours(timedOut, 0), want: action{verb: abandon}},
		"a terminating pod holds the node":  {node: ours(terminating, time.Minute)},
		"a pull that never ends does too":   {node: ours(terminating, time.Hour)},
		"a pod gives way to a job":          {node: ours(pulling, 0), namespace: givingWay, want: action{verb: remove}},
		"another pool's pull is left alone": {node: theirs(pulling, time.Minute), namespace: givingWay},
		"another pool may read its result":  {node: theirs(pulled, time.Second)},
		"what a dead manager left goes":     {node: theirs(pulled, otherPoolGrace), want: action{verb: remove}},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, decide(&c.node, wanted, c.namespace, noon)) })
	}
}

func TestStateOf(t *testing.T) {
	with := func(status corev1.ContainerStatus) corev1.Pod {
		status.Name = containerName
		sidecar := corev1.ContainerStatus{Name: "sidecar", ImageID: "sha256:1"}
		return corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status, sidecar}}}
	}
	waiting := func(reason, message string) corev1.Pod {
		return with(corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}})
	}
	for name, c := range map[string]struct {
		pod   corev1.Pod
		want  state
		cause string
	}{
		"no status yet":                 {want: pulling},
		"under way":                     {pod: waiting("ContainerCreating", ""), want: pulling},
		"the command cannot start":      {pod: with(corev1.ContainerStatus{ImageID: "sha256:2"}), want: pulled},
		"the image's user is root":      {pod: waiting("CreateContainerConfigError", "has runAsNonRoot"), want: pulled},
		"no such image":                 {waiting("ErrImagePull", "not\n  found"), failed, "ErrImagePull: not found"},
		"the kubelet rejects the pod":   {corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfpods", Message: "full"}}, rejected, "OutOfpods: full"},
		"the pod's deadline has passed": {corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodFailed, Reason: "DeadlineExceeded"}}, failed, overdue},
		"deleted":                       {pod: corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}}, want: terminating},
	} {
		t.Run(name, func(t *testing.T) {
			got, cause := stateOf(&c.pod)
			assert.Equal(t, c.want, got)
			assert.Equal(t, c.cause, cause)
		})
	}
}
