package pod

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// An image's name must not decide any of this.
func TestClassifyPull(t *testing.T) {
	const head = `failed to do request: Head "https://r.io/v2/NAME/manifests/1": `
	for name, c := range map[string]struct {
		message  string
		reason   spec.FailureReason
		patience time.Duration
	}{
		"containerd, no such tag": {`rpc error: code = NotFound desc = failed to pull and unpack image "r.io/NAME:NAME": failed to resolve reference "r.io/NAME:NAME": r.io/NAME:NAME: not found`, spec.ConfigurationError, 0},
		"containerd, no login":    {`failed to authorize: unexpected status from GET request to https://r.io/token?scope=repository%3ANAME%3Apull: 403 Forbidden`, spec.ConfigurationError, 0},
		"CRI-O, no such tag":      {`initializing source docker://r.io/NAME:NAME: reading manifest NAME in r.io/NAME: manifest unknown`, spec.ConfigurationError, 0},
		"policy Never":            {`Container image "NAME" is not present with pull policy of Never`, spec.ConfigurationError, 0},
		"no route":                {head + `read tcp 10.0.0.1:1->10.0.0.2:443: i/o timeout`, spec.DependencyFailure, outagePatience},
		"a closed port":           {head + `dial tcp 10.0.0.2:443: connect: connection refused`, spec.DependencyFailure, outagePatience},
		"a dropped connection":    {head + `EOF`, spec.DependencyFailure, outagePatience},
		"a slow handshake":        {head + `net/http: TLS handshake timeout`, spec.DependencyFailure, outagePatience},
		"a server's error":        {`pulling from host r.io failed with status code [manifests NAME]: 500 Internal Server Error`, spec.DependencyFailure, outagePatience},
		"a rate limit":            {`unexpected status code https://r.io/v2/NAME/manifests/1: 429 Too Many Requests`, spec.DependencyFailure, outagePatience},
		"no name server":          {head + `dial tcp: lookup r.io on 10.0.0.3:53: server misbehaving`, spec.DependencyFailure, lookupPatience},
		"no such host":            {head + `dial tcp: lookup r.io: no such host`, spec.DependencyFailure, 0},
		"a bad certificate":       {head + `tls: failed to verify certificate`, spec.DependencyFailure, 0},
		"a bad layer":             {`Back-off pulling image "NAME": failed to extract layer of r.io/NAME`, spec.ImagePullFailure, 0},
	} {
		t.Run(name, func(t *testing.T) {
			for _, image := range []string{"app", "mtls-proxy", "tls", "timeout", "unreachable", "toomanyrequests", "denied", "unauthorized", "forbidden", "x509", "eof", "lookup"} {
				reason, patience := classifyPull(strings.ReplaceAll(c.message, "NAME", image))
				assert.Equal(t, c.reason, reason, image)
				assert.Equal(t, c.patience, patience, image)
			}
		})
	}
}

func TestEveryFailedPullIsFound(t *testing.T) {
	pulls := failedPulls(testPod(
		waiting("helper", "ErrImagePull", "pull QPS exceeded"),
		waiting("build", "ImagePullBackOff", "503 Service Unavailable"),
		waiting("db", "ErrImagePull", "manifest unknown"),
	).Pod)
	require.Len(t, pulls, 2)
	assert.Equal(t, outagePatience, pulls[0].patience)
	assert.Equal(t, spec.DependencyFailure, pulls[0].fault.Failure.Reason)
	assert.EqualError(t, pulls[1].fault, `cannot pull image "postgres:71" for container "db" (ErrImagePull: manifest unknown)`)
	assert.Equal(t, spec.ConfigurationError, pulls[1].fault.Failure.Reason)
}

func TestPullStateOf(t *testing.T) {
	const down, bare = "503 Service Unavailable", `Back-off pulling image "app:1"`
	now := time.Now()
	young, old := &outage{giveUp: now.Add(time.Second)}, &outage{giveUp: now}
	for name, c := range map[string]struct {
		message string
		remedy  jobpod.Remedy
		known   *outage
		want    pullState
	}{
		"the registry is down":          {message: down, want: outageBegins},
		"it still is":                   {message: down, known: young, want: outageLasts},
		"an older kubelet backs off":    {message: bare, known: young, want: outageLasts},
		"it has been down for too long": {message: down, known: old, want: outageIsOverdue},
		"it is back, without the image": {message: "manifest unknown", known: young, want: pullIsFinal},
		"an error of no known kind":     {message: "bad layer", want: pullIsFinal},
		"another pull policy is left":   {message: down, remedy: jobpod.NextPullPolicy, want: pullIsFinal},
	} {
		t.Run(name, func(t *testing.T) {
			pull := failedPulls(testPod(waiting("build", "ErrImagePull", c.message)).Pod)[0]
			pull.fault.Remedy = c.remedy
			assert.Equal(t, c.want, pullStateOf(pull, c.known, now))
		})
	}
}

func TestHasTryThatDidNotFail(t *testing.T) {
	event := func(container, reason, message string, count int32) corev1.Event {
		return corev1.Event{InvolvedObject: corev1.ObjectReference{FieldPath: "spec.containers{" + container + "}"}, Reason: reason, Message: message, Count: count}
	}
	failed, backOff := event("build", "Failed", `Failed to pull image "app:1"`, 1), event("build", "Failed", "Error: ImagePullBackOff", 5)
	for name, c := range map[string]struct {
		events []corev1.Event
		want   bool
	}{
		"events cannot be read":        {nil, false},
		"each try has failed":          {[]corev1.Event{event("build", "Pulling", "", 2), failed, failed, backOff}, false},
		"the second try goes on":       {[]corev1.Event{event("build", "Pulling", "", 2), failed, backOff}, true},
		"only another image is pulled": {[]corev1.Event{event("build", "Pulling", "", 1), failed, event("db", "Pulling", "", 1)}, false},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, hasTryThatDidNotFail(c.events, "build")) })
	}
}
