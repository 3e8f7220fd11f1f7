package kube

import (
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestKindOf(t *testing.T) {
	forbidden := func(why string) error {
		return apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "p", errors.New(why))
	}
	internal := func(message string) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusInternalServerError, Message: message}}
	}
	for name, c := range map[string]struct {
		err  error
		want ErrorKind
	}{
		"no answer":            {io.EOF, Unavailable},
		"flow control":         {apierrors.NewTooManyRequests("wait", 1), Unavailable},
		"a webhook is down":    {apierrors.NewInternalError(errors.New(`failed calling webhook "w"`)), Unavailable},
		"a race on the quota":  {apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "q", errors.New("stale")), Unavailable},
		"a webhook says no":    {apierrors.NewInternalError(errors.New(`admission webhook "w" denied the request: no`)), Final},
		"too large for etcd":   {internal("etcdserver: request is too large"), TooLarge},
		"too large for gRPC":   {internal("rpc error: code = ResourceExhausted desc = trying to send message larger than max (3 vs. 2)"), TooLarge},
		"too large for HTTP":   {apierrors.NewRequestEntityTooLargeError("limit is 3145728"), TooLarge},
		"a full quota":         {forbidden("exceeded quota: few, requested: pods=1"), QuotaFull},
		"a quota wants limits": {forbidden("failed quota: few: must specify limits.cpu"), Final},
		"pod security":         {forbidden(`violates PodSecurity "restricted:latest"`), Final},
		"RBAC":                 {forbidden(`User "u" cannot create resource "pods" in API group ""`), Unauthorized},
		"a new namespace":      {forbidden(`error looking up service account ci/default: serviceaccount "default" not found`), NotReady},
		"no service account":   {forbidden(`error looking up service account ci/typo: serviceaccount "typo" not found`), BadSetup},
		"no priority class":    {forbidden(`no PriorityClass with name x was found`), BadSetup},
		"no runtime class":     {forbidden(`pod rejected: RuntimeClass "x" not found`), BadSetup},
		"no namespace":         {apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "ci"), BadSetup},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, KindOf(c.err))
			// A job can have the server quote any of these messages, as an image's name for instance.
			quoted := c.err.Error()
			for _, err := range []error{
				apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "p", field.ErrorList{field.Invalid(field.NewPath("image"), quoted, "")}),
				forbidden("ValidatingAdmissionPolicy 'images' denied request: " + quoted),
				internal(`admission webhook "w" denied the request: ` + quoted),
			} {
				assert.Equal(t, Final, KindOf(err), err)
			}
		})
	}
}

func TestTriesFor(t *testing.T) {
	limits := map[string]int{"denied": 3, "try later": 7, "other": 9}
	assert.Equal(t, 7, triesFor(errors.New("denied: try later"), limits))
	assert.Zero(t, triesFor(io.EOF, limits))
}

func TestFitsEmptyQuota(t *testing.T) {
	for name, c := range map[string]struct {
		refusal string
		fits    bool
	}{
		"the quota is in use":      {"exceeded quota: q, requested: pods=1, used: pods=3, limited: pods=3", true},
		"one request is too large": {"exceeded quota: q, requested: pods=1,requests.memory=8Gi, used: pods=3,requests.memory=1Gi, limited: pods=3,requests.memory=4Gi", false},
		"the units differ":         {"exceeded quota: q, requested: requests.cpu=500m, used: requests.cpu=1, limited: requests.cpu=1", true},
		"the wording is unknown":   {"exceeded quota, in other words", true},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.fits, FitsEmptyQuota(c.refusal)) })
	}
}
