package store

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

const token = "glrt-exampleexampleexample"

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

// format1 is what the fixture of that format holds, in today's terms.
func format1() Record {
	return Record{
		Key: Key{Namespace: "ci", Name: "runner-x-state"},
		Assignment: spec.Assignment{
			Payload:  &spec.Payload{ID: 7, Token: "glcbt-jobtoken", Steps: []spec.Step{{Name: "script", Script: []string{"make"}}}},
			Received: noon, TLS: spec.TLS{CAChain: "chain"}, ConcurrentID: 1, ProjectConcurrentID: 2,
			Resolved: spec.Variables{{Key: "VAULTED", Value: "hunter2", Masked: true}}, Settings: &spec.Settings{BuildsDir: "/builds"},
		},
		State: job.State{
			Phase: job.Running, Attempt: 2, Losses: 1, PullAttempts: map[string]int{"build": 1}, WaitUntil: noon.Add(time.Hour), Attached: noon,
			Pod: &jobpod.Ref{
				Namespace: "ci", Name: "runner-x", UID: "uid", Layout: driver.Layout{Shared: "/scripts-1-7", Private: "/logs-1-7"},
				Running: map[string]*string{"a": new("true")}, Resting: map[string]*string{"a": nil},
			},
		},
		owner: owner{SystemID: "r_example12345", Instance: "first", Epoch: 2, Version: noon.Unix()},
	}
}

func format2() Record {
	r := format1()
	r.Assignment.Settings = &spec.Settings{
		BuildsDir: "/builds", ProjectDir: "/builds/p", CacheDir: "/cache", Environment: []string{"A=b"}, Flags: []string{"FF_TIMESTAMPS"},
		OutputLimit: 8, PreGetSourcesScript: "a", PostGetSourcesScript: "b", PreBuildScript: "c", PostBuildScript: "d",
		PrepareTimeout: 1, GetSourcesTimeout: 2, BusyMaxAge: 3,
	}
	r.State.Phase, r.State.OldPod = job.Reporting, &jobpod.Ref{Namespace: "ci-job-7", Name: "old", OwnNamespace: true}
	r.State.Failure, r.State.Marks = &spec.Failure{Reason: spec.ScriptFailure, ExitCode: 3, Message: "m"}, []trace.Mark{{Size: 9, CRC: 7}}
	r.owner.Process, r.owner.Created = "place/name", noon
	return r
}

func load(t *testing.T, path string) *corev1.Secret {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	secret := new(corev1.Secret)
	require.NoError(t, json.Unmarshal(text, secret))
	return secret
}

// The files are what releases have stored in clusters. Never write them anew.
func TestStoredRecordsOpenWhole(t *testing.T) {
	for path, want := range map[string]Record{
		"../../../executors/kubernetes/jobstate/testdata/format1.json": format1(),
		"testdata/format2.json": format2(),
	} {
		t.Run(path, func(t *testing.T) {
			want.secret = load(t, path)
			got, err := decode(want.secret, token)
			require.NoError(t, err)
			assert.Equal(t, want, *got)
		})
	}
}

func TestARecordOpensOnlyWithItsTokenAndInItsPlace(t *testing.T) {
	for name, c := range map[string]struct {
		edit        func(*corev1.Secret)
		token, says string
	}{
		"another token":  {func(*corev1.Secret) {}, "glrt-another", "another runner token"},
		"another name":   {func(s *corev1.Secret) { s.Name = "runner-y-state" }, token, "damaged"},
		"a later format": {func(s *corev1.Secret) { s.Data[keyFormat] = []byte("3") }, token, `format "3"`},
	} {
		t.Run(name, func(t *testing.T) {
			secret := load(t, "testdata/format2.json")
			c.edit(secret)
			_, err := decode(secret, c.token)
			require.ErrorIs(t, err, ErrUnreadable)
			assert.ErrorContains(t, err, c.says)
		})
	}
}

func TestSkewOf(t *testing.T) {
	for name, c := range map[string]struct{ first, ours, want time.Duration }{
		"both clocks are right":    {0, 0, 0},
		"a difference of rounding": {time.Second, -time.Second, 0},
		"ours is ahead":            {0, time.Hour, -time.Hour},
		"the first was ahead":      {time.Hour, 0, time.Hour},
		"both are wrong alike":     {time.Hour, time.Hour, 0},
	} {
		t.Run(name, func(t *testing.T) {
			claimed := noon.Add(7 * time.Minute)
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				CreationTimestamp: metav1.NewTime(noon),
				ManagedFields:     []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: claimed}}, {Time: &metav1.Time{Time: noon}}},
			}}
			assert.Equal(t, c.want, skewOf(secret, noon.Add(c.first), claimed.Add(c.ours)))
		})
	}
}
