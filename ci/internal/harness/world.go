package harness

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// ServiceAccount is the account, in the world's namespace, as which runners act.
const ServiceAccount = "runner"

// A World is one test's share of the cluster. All of it is removed when the test ends.
type World struct {
	Namespace string
	GitLab    *gitlab.Server
	Cluster   *cluster.Cluster
	// Core, Apps and REST are the administrator's access to the cluster. Ctx is for their calls.
	Core coreclient.CoreV1Interface
	Apps appsclient.AppsV1Interface
	REST *rest.Config
	Ctx  context.Context
	// Dir is a folder for the test's files.
	Dir string
	// Patience is how long a wait may last. Default: two minutes.
	Patience time.Duration

	t           T
	exclusive   bool
	token       string
	auditOffset int64
	runners     []*Runner
	logs        map[string]string // paths of the logs of daemons, by name
	undo        []func()

	mu        sync.Mutex
	podEvents []PodEvent
}

// New makes a world whose runners have FullRole. In a parallel test, call t.Parallel first.
func New(t T) *World {
	t.Helper()
	return newWorld(t, false)
}

// Exclusive is New for a test that needs the whole cluster: one that fills, taints or drains nodes, or
// stops a component. It waits until no other world exists, also in other processes. The test must not
// be parallel.
func Exclusive(t T) *World {
	t.Helper()
	if test, ok := t.(interface{ Setenv(key, value string) }); ok {
		test.Setenv("E2E_EXCLUSIVE", t.Name()) // the testing package then refuses t.Parallel
	}
	return newWorld(t, true)
}

func newWorld(t T, exclusive bool) *World {
	t.Helper()
	if test, ok := t.(interface{ Skip(...any) }); ok && session.unavailable != nil {
		test.Skip(session.unavailable)
	}
	require.NotNil(t, session.cluster, "the package's TestMain must call harness.Main")
	require.NoError(t, tenancy.join(session.cluster.Dir, exclusive))
	t.Cleanup(tenancy.leave)

	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	w := &World{
		Namespace: "e2e-" + randomName(8), Cluster: session.cluster, Ctx: ctx, Patience: 2 * time.Minute,
		t: t, exclusive: exclusive, logs: map[string]string{},
	}
	w.Dir = filepath.Join(os.TempDir(), w.Namespace)
	w.must(os.Mkdir(w.Dir, 0o755))
	t.Cleanup(func() { os.RemoveAll(w.Dir) })
	w.connect()
	w.UseGitLab(gitlab.Options{})

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace, Annotations: map[string]string{"test": t.Name()}}}
	_, err := w.Core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	w.must(err)
	t.Cleanup(w.tearDown)
	w.createAccount()
	w.Grant(FullRole)
	go w.recordPods()
	return w
}

func randomName(length int) string { return strings.ToLower(rand.Text()[:length]) }

func (w *World) connect() {
	var err error
	w.REST, err = w.Cluster.RESTConfig()
	w.must(err)
	w.REST.UserAgent = "e2e" // and so the manager of the fields that the test writes
	w.Core, w.Apps = coreclient.NewForConfigOrDie(w.REST), appsclient.NewForConfigOrDie(w.REST)
	if audit, err := os.Stat(w.Cluster.AuditLog()); err == nil {
		w.auditOffset = audit.Size()
	}
}

// UseGitLab replaces the world's GitLab, for one with TLS or other timing. Call it before Start.
func (w *World) UseGitLab(options gitlab.Options) {
	w.t.Helper()
	options.Host = cluster.Hub
	server, err := gitlab.Start(options)
	w.must(err)
	w.t.Cleanup(server.Close)
	w.GitLab = server
}

func (w *World) tearDown() {
	w.AwaitAPIServer()
	if w.t.Failed() || os.Getenv("E2E_LOGS") != "" {
		w.t.Logf("%s", w.report())
	}
	for _, runner := range w.runners {
		runner.Kill()
		runner.checkRaces()
	}
	for _, step := range w.undo {
		step()
	}
	// Waiting for the namespace controller would leave the nodes full for the next test.
	_ = w.Apps.Deployments(w.Namespace).DeleteCollection(w.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	w.must(w.Core.Namespaces().Delete(w.Ctx, w.Namespace, metav1.DeleteOptions{}))
	w.removePods()
}

// Run runs a subtest in this world, during which the world's methods fail that subtest. It must not be parallel.
func (w *World) Run(name string, test func(t *testing.T)) {
	parent, isTest := w.t.(*testing.T)
	require.True(w.t, isTest, "only a test has subtests")
	parent.Run(name, func(t *testing.T) {
		w.t = t
		defer func() { w.t = parent }()
		test(t)
	})
}

func (w *World) must(err error) {
	w.t.Helper()
	require.NoError(w.t, err)
}

func (w *World) fatalf(format string, args ...any) {
	w.t.Helper()
	w.t.Errorf(format, args...)
	w.t.FailNow()
}

// Until waits for check to hold. what completes the sentence "waited until ...".
func (w *World) Until(what string, check func() bool) {
	w.t.Helper()
	pause := 20 * time.Millisecond
	for deadline := time.Now().Add(w.Patience); !check(); pause = min(pause*3/2, 250*time.Millisecond) {
		if time.Now().After(deadline) {
			w.fatalf("waited %s in vain until %s", w.Patience, what)
		}
		time.Sleep(pause)
	}
}

// Throughout fails unless check holds for all of d.
func (w *World) Throughout(d time.Duration, what string, check func() bool) {
	w.t.Helper()
	for started := time.Now(); time.Since(started) < d; time.Sleep(200 * time.Millisecond) {
		if !check() {
			w.fatalf("after %s it no longer holds that %s", time.Since(started).Round(time.Millisecond), what)
		}
	}
}

// WriteFile puts a file into Dir atomically and returns its path.
func (w *World) WriteFile(name, content string) string {
	w.t.Helper()
	return w.writeAt(filepath.Join(w.Dir, name), content)
}

func (w *World) writeAt(path, content string) string {
	w.t.Helper()
	w.must(os.MkdirAll(filepath.Dir(path), 0o755))
	w.must(os.WriteFile(path+".new", []byte(content), 0o600))
	w.must(os.Rename(path+".new", path))
	return path
}

// Submit queues a job.
func (w *World) Submit(spec gitlab.JobSpec) *gitlab.Job { return w.GitLab.Submit(spec) }

// Script queues a job that has only a script.
func (w *World) Script(lines ...string) *gitlab.Job { return w.Submit(gitlab.JobSpec{Script: lines}) }

// Reach waits until the job's script is at a gate, and returns the job's pod: nil if that is gone
// already or lies in another namespace.
func (w *World) Reach(job *gitlab.Job, gate string) *corev1.Pod {
	w.t.Helper()
	w.Until(fmt.Sprintf("job %d reaches @%s", job.ID, gate), func() bool { return len(job.Reached(gate)) > 0 || job.Status().Finished() })
	if len(job.Reached(gate)) == 0 {
		w.fatalf("job %d ended as %s before @%s", job.ID, job.Status().State, gate)
	}
	return w.FindPodOf(job)
}

// AwaitLog waits until the job's log contains text.
func (w *World) AwaitLog(job *gitlab.Job, text string) {
	w.t.Helper()
	w.Until(fmt.Sprintf("the log of job %d has %q", job.ID, text), func() bool {
		return strings.Contains(job.Log(), text) || job.Status().Finished()
	})
	if !strings.Contains(job.Log(), text) {
		w.fatalf("job %d ended as %s without %q in its log", job.ID, job.Status().State, text)
	}
}

// Finish waits for the job's end, and demands that state and a checksum that fits the log.
func (w *World) Finish(job *gitlab.Job, want gitlab.State) gitlab.Status {
	w.t.Helper()
	w.Until(fmt.Sprintf("job %d ends", job.ID), func() bool { return job.Status().Finished() })
	status := job.Status()
	if status.State != want {
		w.fatalf("job %d ended as %s (%s), not %s", job.ID, status.State, status.FailureReason, want)
	}
	if status.Checksum != "" && !status.ChecksumOK {
		w.fatalf("the final update of job %d has the checksum or size of another log", job.ID)
	}
	return status
}
