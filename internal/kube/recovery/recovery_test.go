package recovery

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		seen observation
		want action
	}{
		"leaves a live owner its job":            {observation{owner: store.Alive}, leave},
		"waits until the owner has been watched": {observation{owner: store.Undecided}, leave},
		"adopts from an owner that is gone":      {observation{owner: store.Gone}, adopt},
		"leaves a zombie to the reaper":          {observation{owner: store.Gone, zombie: true}, leaveToReaper},
		"never adopts a replaced pod's record":   {observation{owner: store.Gone, superseded: true}, deleteRecord},
		"forgets a job with no record":           {observation{missing: true}, forget},
		"waits for a record of format 1":         {observation{missing: true, early: true}, leave},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, decide(c.seen)) })
	}
}

func TestIsStray(t *testing.T) {
	named := &jobpod.Ref{Name: "second"}
	for name, c := range map[string]struct {
		pod  metav1.ObjectMeta
		ref  *jobpod.Ref
		want bool
	}{
		"the job's pod":           {metav1.ObjectMeta{Name: "second"}, named, false},
		"another pod":             {metav1.ObjectMeta{Name: "first"}, named, true},
		"one on its way out":      {metav1.ObjectMeta{Name: "first", DeletionTimestamp: new(metav1.Now())}, named, false},
		"while no pod is planned": {metav1.ObjectMeta{Name: "first"}, nil, false},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, isStray(&corev1.Pod{ObjectMeta: c.pod}, c.ref)) })
	}
}
