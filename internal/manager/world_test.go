package manager

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/config"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const longPoll = 50 * time.Second

// world is a manager's surroundings: GitLab, the executors and the config file. It lives in a synctest
// bubble, whose clock moves only when every goroutine waits.
type world struct {
	t        *testing.T
	manager  *manager
	registry *prometheus.Registry
	logged   *logtest.Hook
	signals  chan os.Signal
	exit     chan error

	mu      sync.Mutex
	sites   map[string]*site
	jobs    []*fakeJob
	file    *common.Config
	version int
	// faults gives the file's entry of each name one fault.
	faults map[string]config.Severity
	// These make the file's operations fail.
	loadErr, canSaveErr, saveErr error
}

// site is all that belongs to the runner of one name, in GitLab and in the cluster.
type site struct {
	token      string
	queue      []*fakeJob
	version    int
	changed    chan struct{}
	railsTakes time.Duration
	// neverHolds is a GitLab with its default settings, which answers a current version at once.
	neverHolds          bool
	requestErr, unready error
	requests            []time.Time
	open, mostOpen      int
	failed              []string
	// room, unless nil, holds a token for each job that has room.
	room     chan struct{}
	loseRoom func()
	adopt    func(work)
	jobCount int
	events   []string
}

type fakeJob struct {
	payload      *spec.Payload
	end          chan outcome
	panics       bool
	ignoresAbort bool

	state      string // "", "running", "ended" or "aborted"
	assignment spec.Assignment
	config     *common.RunnerConfig
	progress   progress
}

func entry(name string, edits ...func(*common.RunnerConfig)) *common.RunnerConfig {
	runner := &common.RunnerConfig{Name: name, URL: "https://gitlab.example.com", Token: "glrt-" + name}
	for _, edit := range edits {
		edit(runner)
	}
	return runner
}

func configOf(concurrent int, runners ...*common.RunnerConfig) *common.Config {
	return &common.Config{Concurrent: concurrent, Runners: runners}
}

// inWorld runs a test in a bubble, which fails it if a goroutine outlives the manager.
func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, sites: map[string]*site{}, registry: prometheus.NewPedanticRegistry(), signals: make(chan os.Signal, 4), exit: make(chan error, 1)}
		var log *logrus.Logger
		log, w.logged = logtest.NewNullLogger()
		w.manager = newManager(w, "s_0123456789ab", log, clock.RealClock{}, newMetrics(w.registry, "s_0123456789ab"))
		w.registry.MustRegister(gauges{w.manager})
		defer func() {
			w.signals <- syscall.SIGTERM
			w.pass(time.Minute)
		}()
		test(t, w)
	})
}

func (w *world) start(config *common.Config) {
	w.with(func() { w.file = config })
	require.NoError(w.t, w.manager.apply(w.loaded(config)))
	go func() { w.exit <- w.manager.run(context.Background(), w.signals, w, "0") }()
	w.pass(time.Second)
}

// pass lets time go by. Tests read the world without its lock while all else waits, and the race detector
// does not know that a timer fires after those reads. Taking the lock once shows it that order.
func (w *world) pass(d time.Duration) {
	w.with(func() {})
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) with(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) signal(s os.Signal) {
	w.signals <- s
	synctest.Wait()
}

func (w *world) rewrite(config *common.Config) {
	w.with(func() { w.file, w.version = config, w.version+1 })
	w.pass(2 * reloadInterval)
}

func (w *world) site(name string) *site {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sites[name] == nil {
		w.sites[name] = &site{token: "glrt-" + name, changed: make(chan struct{}), railsTakes: 10 * time.Millisecond}
	}
	return w.sites[name]
}

func (w *world) newJob(project int64) *fakeJob {
	w.mu.Lock()
	defer w.mu.Unlock()
	job := &fakeJob{end: make(chan outcome), payload: &spec.Payload{
		ID: int64(len(w.jobs) + 1), Info: spec.Info{ProjectID: project}, Git: spec.Git{RepoURL: "https://gitlab-ci-token:secret@gitlab.example.com/group/project.git"},
	}}
	w.jobs = append(w.jobs, job)
	return job
}

func (w *world) submit(name string, n int, edits ...func(*fakeJob)) (jobs []*fakeJob) {
	s := w.site(name)
	for range n {
		job := w.newJob(42)
		for _, edit := range edits {
			edit(job)
		}
		jobs = append(jobs, job)
	}
	w.with(func() {
		s.queue, s.version = append(s.queue, jobs...), s.version+1
		close(s.changed)
		s.changed = make(chan struct{})
	})
	return jobs
}

func (j *fakeJob) finish(result outcome) {
	j.end <- result
	synctest.Wait()
}

func runningOf(jobs []*fakeJob) (n int) {
	for _, job := range jobs {
		n += count(job.state == "running")
	}
	return n
}

func (w *world) timesLogged(text string) (n int) {
	for _, line := range w.logged.AllEntries() {
		n += count(strings.Contains(fmt.Sprint(line.Message, line.Data), text))
	}
	return n
}

func (w *world) get(path string) (int, string) {
	recorder := httptest.NewRecorder()
	routes{w.manager.snapshot, w.registry}.handler().ServeHTTP(recorder, httptest.NewRequestWithContext(w.t.Context(), http.MethodGet, path, nil))
	body, _ := io.ReadAll(recorder.Body)
	return recorder.Code, string(body)
}

func (w *world) digest() (digest string, err error) {
	w.with(func() { digest = strconv.Itoa(w.version) })
	return digest, nil
}

func (w *world) load() (loaded *config.Loaded, err error) {
	var file *common.Config
	w.with(func() { file, err = w.file, w.loadErr })
	if err != nil {
		return nil, err
	}
	return w.loaded(file), nil
}

// loaded gives the file's entries the faults that the test has set.
func (w *world) loaded(file *common.Config) *config.Loaded {
	loaded := asLoaded(file)
	loaded.Source = "config.toml"
	w.with(func() {
		for i, entry := range loaded.Entries {
			if severity := w.faults[entry.Runner.Name]; severity != 0 {
				loaded.Entries[i].Faults = config.Faults{{Key: "key", Line: 7, Message: "is wrong", Severity: severity}}
			}
		}
	})
	return loaded
}

func (w *world) canSaveToken(string) (err error) {
	w.with(func() { err = w.canSaveErr })
	return err
}

func (w *world) saveToken(old string, t issuedToken) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.saveErr != nil {
		return w.saveErr
	}
	saved := configOf(w.file.Concurrent)
	for _, entry := range w.file.Runners {
		saved.Runners = append(saved.Runners, withLatestToken(entry, map[string]issuedToken{old: t}))
	}
	w.file, w.version = saved, w.version+1
	return nil
}

func (w *world) configured([]*common.RunnerConfig) {}

func (w *world) connect(_ *common.Config, runner *common.RunnerConfig) (session, error) {
	if runner.TLSCAFile != "" {
		return nil, os.ErrInvalid
	}
	return &fakeRunner{w, w.site(runner.Name), runner}, nil
}

func (w *world) open(s session, adopt func(work)) executor {
	r := &fakeRunner{w, w.site(s.config().Name), s.config()}
	r.note("open")
	w.with(func() { r.site.adopt = adopt })
	return r
}

// fakeRunner is both the session and the executor of a site.
type fakeRunner struct {
	*world
	site   *site
	runner *common.RunnerConfig
}

func (r *fakeRunner) config() *common.RunnerConfig { return r.runner }

// RequestJob answers as Workhorse and Rails do. A request that is cut while Rails works loses its job.
func (r *fakeRunner) RequestJob(ctx context.Context, lastUpdate string) (offer network.Offer, err error) {
	s := r.site
	var (
		takes   time.Duration
		changed chan struct{}
	)
	r.with(func() {
		s.requests, s.open = append(s.requests, time.Now()), s.open+1
		s.mostOpen, takes = max(s.mostOpen, s.open), s.railsTakes
		switch version := "v" + strconv.Itoa(s.version); {
		case s.requestErr != nil:
			err = s.requestErr
		case r.runner.Token != s.token:
			err = &network.StatusError{Status: http.StatusForbidden}
		case lastUpdate == version && !s.neverHolds:
			takes, changed = longPoll, s.changed
		case lastUpdate == version:
		case len(s.queue) == 0:
			offer.LastUpdate = version
		default:
			offer.Job, s.queue = &spec.Assignment{Payload: s.queue[0].payload, Received: time.Now()}, s.queue[1:]
		}
	})
	defer r.with(func() { s.open-- })
	select {
	case <-ctx.Done():
		return network.Offer{}, ctx.Err()
	case <-changed:
	case <-time.After(takes):
	}
	return offer, err
}

func (r *fakeRunner) FailJob(_ context.Context, id int64, _, message string) error {
	r.with(func() { r.site.failed = append(r.site.failed, fmt.Sprintf("%d: %s", id, message)) })
	return nil
}

func (r *fakeRunner) ResetToken(context.Context) (identity network.Identity, err error) {
	r.with(func() {
		if err = r.site.requestErr; err == nil {
			r.site.token += "+"
			identity = network.Identity{Token: r.site.token, ExpiresAt: time.Now().Add(4 * time.Hour)}
		}
	})
	return identity, err
}

func (r *fakeRunner) note(event string) {
	r.with(func() { r.site.events = append(r.site.events, event) })
}

func (r *fakeRunner) reconfigure(s session) { r.note("reconfigure " + s.config().Token) }
func (r *fakeRunner) retire(removed bool)   { r.note(fmt.Sprint("retire removed=", removed)) }
func (r *fakeRunner) close()                { r.note("close") }
func (r *fakeRunner) setJobs(n int)         { r.with(func() { r.site.jobCount = n }) }

func (r *fakeRunner) checkReady(context.Context) (err error) {
	r.with(func() { err = r.site.unready })
	return err
}

func (r *fakeRunner) reserve(ctx context.Context) (context.Context, func(), error) {
	if r.site.room == nil {
		return context.Background(), func() {}, nil
	}
	select {
	case <-r.site.room:
		held, revoke := context.WithCancel(context.Background())
		r.with(func() { r.site.loseRoom = revoke })
		return held, sync.OnceFunc(func() {
			if held.Err() == nil {
				r.site.room <- struct{}{}
			}
		}), nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

func (r *fakeRunner) run(ctx context.Context, s session, a spec.Assignment, p progress) outcome {
	var job *fakeJob
	r.with(func() {
		job = r.jobs[a.Payload.ID-1]
		job.config, job.assignment = s.config(), a
	})
	return r.play(ctx, job, p)
}

func (w *world) play(ctx context.Context, job *fakeJob, p progress) (result outcome) {
	if job.panics {
		panic("index out of range")
	}
	w.with(func() { job.state, job.progress = "running", p })
	if job.ignoresAbort {
		ctx = context.WithoutCancel(ctx)
	}
	select {
	case result = <-job.end:
		w.with(func() { job.state = "ended" })
	case <-ctx.Done():
		w.with(func() { job.state = "aborted" })
		result.failure = spec.Fail(spec.Interrupted, "aborted")
	}
	return result
}
