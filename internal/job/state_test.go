package job

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/trace"
)

var (
	noon    = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	named   = jobpod.Ref{Name: "p"}
	created = jobpod.Ref{Name: "p", UID: "uid"}
	why     = spec.Fail(spec.SystemFailure, "why")
)

func failedWith(remedy jobpod.Remedy) event {
	return podFailed{&jobpod.Fault{Failure: why, Remedy: remedy, Container: "db"}}
}

func TestNext(t *testing.T) {
	gone := spec.Fail(spec.Canceled, "%v", trace.ErrGone)
	for name, c := range map[string]struct {
		from  State
		event event
		want  State
	}{
		"accepted":           {State{Phase: Received}, accepted{}, State{Phase: Provisioning}},
		"a pod is named":     {State{Phase: Provisioning}, podPlanned{named, noon}, State{Phase: Provisioning, Pod: &named, WaitUntil: noon}},
		"a pod is created":   {State{Phase: Provisioning, Pod: &named, OldPod: &created}, podCreated{created}, State{Phase: Attaching, Pod: &created}},
		"attached":           {State{Phase: Attaching}, attached{noon}, State{Phase: Preparing, Attached: noon}},
		"user code is due":   {State{Phase: Preparing}, userCodeDue{}, State{Phase: Running}},
		"passed":             {State{Phase: Running}, finished{}, State{Phase: Reporting}},
		"a result stands":    {State{Phase: Reporting}, finished{why}, State{Phase: Reporting}},
		"even without a pod": {State{Phase: Reporting}, failedWith(jobpod.NewPod), State{Phase: Reporting}},
		"reported":           {State{Phase: Reporting, Failure: why}, reported{}, State{Phase: Releasing, Failure: why}},
		"ended by GitLab":    {State{Phase: Attaching}, endedByGitLab{}, State{Phase: Releasing, Failure: gone}},
		"released":           {State{Phase: Releasing}, released{}, State{Phase: Done}},
		"handed over":        {State{Phase: Running, Pod: &created}, letGo{}, State{Phase: HandedOver, Pod: &created}},
		"let go too late":    {State{Phase: Releasing}, letGo{}, State{Phase: Done}},

		"a lost pod is replaced, with a new wait": {
			State{Phase: Preparing, Pod: &created, WaitUntil: noon, Attached: noon}, failedWith(jobpod.NewPod),
			State{Phase: Provisioning, OldPod: &created, Attempt: 1, Losses: 1},
		},
		"a stranger with the pod's name is no loss": {
			State{Phase: Provisioning, Pod: &named, Losses: maxLosses}, failedWith(jobpod.NewName),
			State{Phase: Provisioning, OldPod: &named, Attempt: 1, Losses: maxLosses},
		},
		"the next pull policy keeps the wait": {
			State{Phase: Attaching, Pod: &created, WaitUntil: noon}, failedWith(jobpod.NextPullPolicy),
			State{Phase: Provisioning, OldPod: &created, Attempt: 1, WaitUntil: noon, PullAttempts: map[string]int{"db": 1}},
		},
		"not after user code": {State{Phase: Running}, failedWith(jobpod.NewPod), State{Phase: Reporting, Failure: why}},
		"not without end":     {State{Phase: Attaching, Losses: maxLosses}, failedWith(jobpod.NewPod), State{Phase: Reporting, Losses: maxLosses, Failure: why}},
		"not to no purpose":   {State{Phase: Attaching}, failedWith(jobpod.NoRemedy), State{Phase: Reporting, Failure: why}},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, next(c.from, c.event)) })
	}
}

func TestNoEventsLeadBackFromUserCode(t *testing.T) {
	events := []event{
		accepted{}, podPlanned{named, noon}, podCreated{created}, attached{noon}, userCodeDue{}, checkpointed{}, reported{}, released{},
		failedWith(jobpod.NewPod), failedWith(jobpod.NewName), failedWith(jobpod.NextPullPolicy),
	}
	random, ran := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		s, committed := State{Phase: Received}, (*State)(nil)
		for range 60 {
			s = next(s, events[random.IntN(len(events))])
			if committed != nil {
				require.Contains(t, []Phase{Running, Reporting, Releasing, Done}, s.Phase)
				require.Same(t, committed.Pod, s.Pod)
			} else if s.Phase == Running {
				committed, ran = new(s), ran+1
			}
		}
	}
	assert.Greater(t, ran, 100)
}
