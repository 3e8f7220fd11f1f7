package managerpod

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
)

type entries = map[string]string

// apiServer serves one pod.
type apiServer struct {
	mu          sync.Mutex
	annotations entries
	readOnly    bool
	patches     int
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodPatch {
		s.patches++
		var patch struct {
			Metadata struct{ Annotations map[string]*string }
		}
		if s.readOnly || json.NewDecoder(r.Body).Decode(&patch) != nil {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		for key, value := range patch.Metadata.Annotations {
			delete(s.annotations, key)
			if value != nil {
				s.annotations[key] = *value
			}
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: s.annotations}})
}

func (s *apiServer) read() entries {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.annotations)
}

func (s *apiServer) awaits(t *testing.T, want entries) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, want, s.read()) }, 20*time.Second, time.Millisecond)
}

func runnerWith(annotations entries) *common.RunnerConfig {
	return &common.RunnerConfig{Kubernetes: common.KubernetesConfig{RunningManagerAnnotations: annotations}}
}

func startGuard(t *testing.T, api *apiServer, runners ...*common.RunnerConfig) (guard *Guard, logs *logtest.Hook, stop func()) {
	server := httptest.NewServer(api)
	log, logs := logtest.NewNullLogger()
	guard = NewGuard(log, clock.RealClock{})
	guard.pod = types.NamespacedName{Namespace: "ci", Name: "manager"}
	guard.connect = func(*common.KubernetesConfig) (*cluster.Client, error) {
		return cluster.Connect(&common.KubernetesConfig{Host: server.URL})
	}
	guard.Reconfigure(runners)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { guard.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
		server.Close()
	}
	t.Cleanup(stop)
	return guard, logs, stop
}

func TestAnnotationsFollowTheJobsOfAllRunners(t *testing.T) {
	idle := entries{"safe-to-evict": "true", "theirs": "kept"}
	api := &apiServer{annotations: maps.Clone(idle)}
	a := runnerWith(entries{"pin": "true", "safe-to-evict": "false", "runner.gitlab.com/x": "dropped"})
	b := runnerWith(entries{"pin": "true"})
	guard, _, stop := startGuard(t, api, a, b)

	first := guard.Hold(t.Context(), a)
	assert.Subset(t, api.read(), entries{"pin": "true", "safe-to-evict": "false"}, "on before the job's work starts")
	assert.NotContains(t, api.read(), "runner.gitlab.com/x")
	second := guard.Hold(t.Context(), b)
	assert.Equal(t, 1, api.patches, "a further job costs no call")

	first()
	first()
	api.awaits(t, entries{"pin": "true", "safe-to-evict": "true", "theirs": "kept", annotationUndo: `{"format":1,"before":{"pin":null}}`})
	second()
	api.awaits(t, idle)

	guard.Hold(t.Context(), a)
	stop()
	assert.Equal(t, idle, api.read(), "off at exit")
}

func TestAnnotationsComeOffAfterACrashWhateverTheConfig(t *testing.T) {
	api := &apiServer{annotations: entries{"pin": "true", "evict": "no", annotationUndo: `{"format":1,"before":{"pin":null,"evict":"yes"}}`}}
	startGuard(t, api, runnerWith(nil))
	api.awaits(t, entries{"evict": "yes"})
}

func TestAPodThatStartsPinnedIsFreed(t *testing.T) {
	idle := entries{"evict": "yes", "runner.gitlab.com/x": "a"}
	api := &apiServer{annotations: entries{"pin": "true", "evict": "yes", "runner.gitlab.com/x": "a"}}
	runner := runnerWith(entries{"pin": "true", "evict": "no", "runner.gitlab.com/x": "a"})
	guard, logs, stop := startGuard(t, api, runnerWith(nil), runner)
	api.awaits(t, idle)

	guard.Hold(t.Context(), runner)
	assert.Equal(t, "true", api.read()["pin"])
	stop()
	assert.Equal(t, idle, api.read())
	require.Len(t, logs.AllEntries(), 1)
	assert.Equal(t, []string{"pin"}, logs.LastEntry().Data["keys"])
}

func TestAJobThatComesFirstDoesNotRecordThePin(t *testing.T) {
	pin := entries{"pin": "true"}
	patch, err := annotationPatch(pin, pin, unrecordedKeys(pin, []entries{pin}))
	require.NoError(t, err)
	assert.Equal(t, map[string]*string{annotationUndo: new(`{"format":1,"before":{"pin":null}}`)}, patch)
}

func TestAMissingPermissionIsSaidOnce(t *testing.T) {
	runner := runnerWith(entries{"pin": "true"})
	guard, logs, stop := startGuard(t, &apiServer{readOnly: true}, runner)
	for range 3 {
		guard.Hold(t.Context(), runner)()
	}
	stop()
	require.Len(t, logs.AllEntries(), 1)
	assert.Contains(t, logs.LastEntry().Message, "patch")
}

func TestSelf(t *testing.T) {
	file := filepath.Join(t.TempDir(), "namespace")
	from := func(env entries) types.NamespacedName { return self(func(key string) string { return env[key] }, file) }
	assert.Zero(t, from(nil))
	assert.Equal(t, "a/b", from(entries{"POD_NAMESPACE": "a", "POD_NAME": "b"}).String())

	require.NoError(t, os.WriteFile(file, []byte("chart\n"), 0o600))
	hostname, err := os.Hostname()
	require.NoError(t, err)
	assert.Equal(t, "chart/"+hostname, from(nil).String())
}
