package reaper

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// sources holds all that a lookup can be told.
type sources struct {
	jobStore
	GitLab

	pod                          podFacts
	owner                        store.Liveness
	over, owned                  bool
	readErr, gitlabErr, ownerErr error
}

func (s *sources) Read(context.Context, store.Key) (*store.Record, error) {
	return &store.Record{
		Assignment: spec.Assignment{Payload: &spec.Payload{ID: 7, Token: "job"}}, State: job.State{Pod: &jobpod.Ref{Name: "p", UID: "uid"}},
	}, s.readErr
}

func (s *sources) OwnerOf(context.Context, *store.Record) (store.Liveness, error) {
	return s.owner, s.ownerErr
}

func (s *sources) JobIsLive(_ context.Context, token string) (bool, error) {
	return token == "job" && !s.over, s.gitlabErr
}

func TestLookUp(t *testing.T) {
	fault := errors.New("no answer")
	for name, tc := range map[string]struct {
		edit  func(*sources)
		phase jobPhase
		owner store.Liveness
	}{
		"our own job needs no call":          {func(s *sources) { s.owned, s.readErr = true, fault }, jobLive, ownerAlive},
		"upstream's pod":                     {func(s *sources) { s.pod.record.Name = "" }, jobUnrecorded, ownerUndecided},
		"a record that has gone":             {func(s *sources) { s.readErr = apierrors.NewNotFound(corev1.Resource("secrets"), "x") }, jobUnrecorded, ownerUndecided},
		"a record that cannot be read":       {func(s *sources) { s.over, s.readErr = true, fault }, jobUnknown, ownerUndecided},
		"another job's record":               {func(s *sources) { s.over, s.pod.jobID = true, 8 }, jobUnknown, ownerUndecided},
		"a look-alike cannot end a live job": {func(s *sources) { s.pod.uid = "other" }, jobLive, ownerUndecided},
		"GitLab is down":                     {func(s *sources) { s.over, s.gitlabErr = true, fault }, jobUnknown, ownerUndecided},
		"a job that is over":                 {func(s *sources) { s.over = true }, jobOver, ownerGone},
		"over, but with an owner":            {func(s *sources) { s.over, s.owner = true, ownerAlive }, jobOver, ownerAlive},
		"a young job's owner is not asked":   {func(s *sources) { s.pod.started, s.ownerErr = now, fault }, jobLive, ownerUndecided},
		"an old job with no owner":           {func(*sources) {}, jobLive, ownerGone},
		"an index that cannot be read":       {func(s *sources) { s.ownerErr = fault }, jobUnknown, ownerUndecided},
	} {
		t.Run(name, func(t *testing.T) {
			s := &sources{pod: started(3*day, 3*day), owner: ownerGone}
			s.pod.Name, s.pod.uid, s.pod.record.Name = "p", "uid", "p-state"
			tc.edit(s)
			owns := func(int64) bool { return s.owned }
			got := lookup{jobs: s, gitlab: s, owns: owns, limits: defaults, clock: clocktesting.NewFakeClock(now)}.lookUp(t.Context(), s.pod)
			assert.Equal(t, []any{tc.phase, tc.owner}, []any{got.phase, got.owner})
			assert.Equal(t, tc.phase == jobUnknown, got.fault != nil)
		})
	}
}

func TestARunningReaperCountsIdlenessFromWhenItFirstKnew(t *testing.T) {
	clk := clocktesting.NewFakeClock(now)
	r := New(Options{Runner: &common.RunnerConfig{}, Clock: clk})
	pod := started(2*day, day)
	require.Equal(t, pod.started, r.overSince(pod), "a lone sweep")

	r.foundOver = map[types.UID]time.Time{}
	r.overSince(pod)
	clk.Step(time.Minute)
	r.forgetAllBut([]podFacts{pod})
	assert.Equal(t, now, r.overSince(pod))
	r.forgetAllBut(nil)
	assert.Empty(t, r.foundOver)
}
