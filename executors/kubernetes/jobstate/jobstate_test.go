package jobstate

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const token = "glrt-exampleexampleexample"

var (
	noon  = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	owner = Owner{SystemID: "r_example12345", Instance: "first", Epoch: 2, Heartbeat: noon}
)

func example() *State {
	return &State{
		Assignment: spec.Assignment{
			Payload:  &spec.Payload{ID: 7, Token: "glcbt-jobtoken", Steps: []spec.Step{{Name: "script", Script: []string{"make"}}}},
			Received: noon, TLS: spec.TLS{CAChain: "chain"}, ConcurrentID: 1, ProjectConcurrentID: 2,
			Resolved: spec.Variables{{Key: "VAULTED", Value: "hunter2", Masked: true}},
		},
		BuildsDir: "/builds", Layout: driver.Layout{Shared: "/scripts-1-7", Private: "/logs-1-7"},
		Attempt: 2, Losses: 1, PullAttempts: map[string]int{"build": 1}, WaitUntil: noon.Add(time.Hour),
		Running: map[string]*string{"a": new("true")}, Resting: map[string]*string{"a": nil},
	}
}

func sealed(state *State) (*corev1.Secret, error) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "runner-x", Namespace: "ci", UID: "uid"}}
	Mark(pod, "first")
	return NewSecret(pod, state, owner, token)
}

// The file is what a release has stored in clusters. Never write it anew.
func TestFormat1StillOpens(t *testing.T) {
	text, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var secret corev1.Secret
	require.NoError(t, json.Unmarshal(text, &secret))

	state, err := Open(&secret, token)
	require.NoError(t, err)
	assert.Equal(t, example(), state)
	found, err := OwnerOf(&secret)
	require.NoError(t, err)
	assert.Equal(t, owner, found)
}

func TestOpensOnlyWithItsTokenAndInItsPlace(t *testing.T) {
	secret, err := sealed(example())
	require.NoError(t, err)
	state, err := Open(secret, token)
	require.NoError(t, err)
	assert.Equal(t, example(), state)

	_, err = Open(secret, "glrt-another")
	require.ErrorContains(t, err, "another runner token")
	moved := secret.DeepCopy()
	moved.Name = "runner-y-state"
	_, err = Open(moved, token)
	require.Error(t, err)
	secret.Data["format"] = []byte("2")
	_, err = Open(secret, token)
	require.ErrorContains(t, err, `format "2"`)
}

func TestTooLarge(t *testing.T) {
	noise := make([]byte, corev1.MaxSecretSize)
	_, _ = rand.Read(noise)
	state := example()
	state.Assignment.Resolved[0].Value = base64.StdEncoding.EncodeToString(noise)
	_, err := sealed(state)
	require.ErrorIs(t, err, ErrTooLarge)
}
