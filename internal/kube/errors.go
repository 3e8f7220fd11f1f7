package kube

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
)

// ErrorKind sorts the errors of API calls by what could end them.
type ErrorKind int

// The kinds of error.
const (
	Final        ErrorKind = iota // Nothing will.
	TooLarge                      // Nothing will: the object does not fit in the cluster's store.
	Unavailable                   // The server, or a webhook behind it, has to come back.
	QuotaFull                     // Other pods have to end.
	Unauthorized                  // The runner needs a grant. A server that has just started also says so for a moment.
	NotReady                      // A controller has to catch up with a new namespace.
	BadSetup                      // Something that the pod names has to be created, such as its service account.
)

// forbidden matches how the server begins a 403, up to where its reason starts.
var forbidden = regexp.MustCompile(`^[a-z.]+( "[^" ]*")? is forbidden: `)

// KindOf sorts an error by its status, reason and causes. Where those do not tell, it reads only how the
// message begins, since the rest may quote what a job wrote.
func KindOf(err error) ErrorKind {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return Unavailable
	}
	status := answer.Status()
	says := func(starts ...string) bool {
		text := forbidden.ReplaceAllString(status.Message, "")
		return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(text, start) })
	}
	switch code := status.Code; {
	case says(`admission webhook "`, `Internal error occurred: admission webhook "`):
		return Final
	case code == http.StatusRequestEntityTooLarge, code == http.StatusInternalServerError &&
		says("etcdserver: request is too large", "rpc error: code = ResourceExhausted desc = trying to send message larger",
			"rpc error: code = ResourceExhausted desc = grpc: received message larger"):
		return TooLarge
	case code >= http.StatusInternalServerError, code == http.StatusTooManyRequests,
		code == http.StatusConflict && status.Details != nil && status.Details.Kind == "resourcequotas":
		return Unavailable
	case code == http.StatusNotFound, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return BadSetup
	case code == http.StatusUnauthorized, code == http.StatusForbidden && says(`User "`):
		return Unauthorized
	case code != http.StatusForbidden:
		return Final
	case says("exceeded quota: "):
		return QuotaFull
	case says("status unknown for quota", "not yet ready to handle request"),
		says("error looking up service account ") && strings.HasSuffix(status.Message, `serviceaccount "default" not found`):
		return NotReady
	case says("error looking up service account ", "no PriorityClass with name ", "pod rejected: RuntimeClass "):
		return BadSetup
	}
	return Final
}

// IsDenied tells RBAC's refusal from that of a quota or a policy.
func IsDenied(err error) bool { return apierrors.IsForbidden(err) && KindOf(err) == Unauthorized }

var quotaAmounts = regexp.MustCompile(`requested: (\S+), used: \S+, limited: (\S+)`)

// FitsEmptyQuota reports whether the pod that a quota refused in these words would fit if it were alone.
// If not, there is no use in pause pods giving way.
func FitsEmptyQuota(refusal string) bool {
	match := quotaAmounts.FindStringSubmatch(refusal)
	if match == nil {
		return true
	}
	limits := amounts(match[2])
	for name, requested := range amounts(match[1]) {
		if limit, limited := limits[name]; limited && requested.Cmp(limit) > 0 {
			return false
		}
	}
	return true
}

func amounts(list string) map[string]resource.Quantity {
	found := map[string]resource.Quantity{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if amount, err := resource.ParseQuantity(text); err == nil {
			found[name] = amount
		}
	}
	return found
}
