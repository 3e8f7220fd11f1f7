package kubernetes

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestRefusalOf(t *testing.T) {
	forbidden := func(why string) error {
		return apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "p", errors.New(why))
	}
	for err, want := range map[error]refusal{
		io.EOF:                                  unavailable,
		apierrors.NewTooManyRequests("wait", 1): unavailable,
		apierrors.NewInternalError(errors.New(`failed calling webhook "w"`)):                              unavailable,
		apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "q", errors.New("stale")): unavailable,
		apierrors.NewInternalError(errors.New(`admission webhook "w" denied the request: no`)):            final,
		forbidden("exceeded quota: few, requested: pods=1"):                                               quotaFull,
		forbidden("failed quota: few: must specify limits.cpu"):                                           final,
		forbidden(`violates PodSecurity "restricted:latest"`):                                             final,
		forbidden(`User "u" cannot create resource "pods" in API group ""`):                               unauthorized,
		forbidden(`error looking up service account ci/default: serviceaccount "default" not found`):      unready,
		forbidden(`error looking up service account ci/typo: serviceaccount "typo" not found`):            final,
	} {
		assert.Equal(t, want, refusalOf(err), err.Error())
	}
}

func TestTriesFor(t *testing.T) {
	limits := map[string]int{"denied": 3, "try later": 7, "other": 9}
	assert.Equal(t, 7, triesFor(errors.New("denied: try later"), limits))
	assert.Zero(t, triesFor(io.EOF, limits))
}

func TestFitsEmptyQuota(t *testing.T) {
	for refusal, want := range map[string]bool{
		"exceeded quota: q, requested: pods=1, used: pods=3, limited: pods=3":                                                             true,
		"exceeded quota: q, requested: pods=1,requests.memory=8Gi, used: pods=3,requests.memory=1Gi, limited: pods=3,requests.memory=4Gi": false,
		"exceeded quota: q, requested: requests.cpu=500m, used: requests.cpu=1, limited: requests.cpu=1":                                  true,
		"exceeded quota, in other words": true,
	} {
		assert.Equal(t, want, fitsEmptyQuota(refusal), refusal)
	}
}
