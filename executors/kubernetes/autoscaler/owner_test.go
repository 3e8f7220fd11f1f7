package autoscaler

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

type secrets struct {
	coreclient.SecretInterface
	w *world
}

func (c core) Secrets(string) coreclient.SecretInterface { return secrets{w: c.w} }

func (s secrets) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Secret, error) {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, UID: s.w.secretUID}}, s.w.secretFault
}

func TestThePoolFollowsItsOwnerSecret(t *testing.T) {
	for name, tt := range map[string]struct {
		fault error
		want  []types.UID
	}{
		"one that was made anew replaces it": {want: []types.UID{"second"}},
		"an outage leaves it":                {fault: errors.New("no answer"), want: []types.UID{"first"}},
		"one that is missing owns nothing":   {fault: apierrors.NewNotFound(corev1.Resource("secrets"), "release")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(ownerSecretVariable, "release")
			w := newWorld(t)
			w.secretUID = "first"
			m := w.start(testRunner(policy{IdleCount: 1}), "a")
			w.run(time.Second)
			w.secretUID, w.secretFault = "second", tt.fault
			w.run(time.Minute)

			var owners []types.UID
			for _, owner := range w.pools[m.reconciler.desired.Name].OwnerReferences {
				owners = append(owners, owner.UID)
			}
			assert.Equal(t, tt.want, owners)
		})
	}
}

func TestARolloutToANewTokenKeepsOnePoolByItsOwnerSecret(t *testing.T) {
	t.Setenv(ownerSecretVariable, "release")
	w := newWorld(t)
	before := testRunner(policy{IdleCount: 8})
	before.ID = 0
	old := w.start(before, "old")
	w.run(time.Minute)
	w.reset()

	after := *before
	after.Token = "glrt-ZyXwVuTsRqPo"
	w.start(&after, "new").reconciler.pod = "runner-77aa-new"
	w.run(time.Minute)
	old.Close(t.Context(), false)
	w.run(10 * time.Second)

	assert.Equal(t, sizes{"new": 8}, w.sizes())
	assert.Equal(t, 8, w.most)
}
