package reaper

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

const day = 24 * time.Hour

var (
	now      = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)
	defaults = &common.KubernetesReaperConfig{}
)

func waiting(age time.Duration) podFacts {
	return podFacts{jobID: 7, timeout: time.Hour, created: now.Add(-age)}
}

func started(age, ago time.Duration) podFacts {
	pod := waiting(age)
	pod.started = now.Add(-ago)
	return pod
}

func TestClassify(t *testing.T) {
	live := func(by store.Liveness) jobStatus { return jobStatus{phase: jobLive, owner: by} }
	over := func(ago time.Duration) jobStatus {
		return jobStatus{phase: jobOver, owner: ownerGone, overSince: now.Add(-ago)}
	}
	unrecorded := jobStatus{phase: jobUnrecorded}
	ancient := now.Add(-100 * day)
	kept := func(left time.Duration) podFacts {
		pod := started(30*time.Minute, 30*time.Minute)
		pod.keptUntil = now.Add(left)
		return pod
	}
	keptPastTimeout := kept(time.Minute)
	keptPastTimeout.timeout = time.Minute

	for name, tc := range map[string]struct {
		pod    podFacts
		status jobStatus
		action Action
		reason Reason
		says   string
	}{
		"spares a live job":                              {started(47*time.Hour, 47*time.Hour), live(ownerGone), Keep, Busy, "47h0m0s ago"},
		"counts from the job's start and not the pod's":  {started(70*time.Hour, 47*time.Hour), live(ownerGone), Keep, Busy, ""},
		"ends a hung job that nobody drives":             {started(2*day, 2*day), live(ownerGone), Delete, Hung, "busy_max_age of 48h0m0s"},
		"waits until an owner has been watched":          {started(3*day, 3*day), live(ownerUndecided), Keep, Busy, "may have"},
		"spares an owner's pod whatever GitLab says":     {started(day, day), jobStatus{phase: jobOver, owner: ownerAlive}, Keep, Busy, "a manager has"},
		"never ends another manager's live job":          {started(9*day, 9*day), live(ownerAlive), Keep, Busy, "a manager has"},
		"leaves a wait for room to poll_timeout":         {waiting(9 * day), live(ownerAlive), Keep, Busy, "a manager has"},
		"leaves a young orphan to be adopted":            {waiting(23 * time.Hour), live(ownerGone), Keep, Busy, ""},
		"deletes an old one":                             {waiting(day), live(ownerGone), Delete, NeverStarted, "pending_max_age of 24h0m0s"},
		"counts idleness from the job's end":             {started(9*day, 9*day), over(9 * time.Minute), Keep, Young, "idle_max_age"},
		"deletes a zombie":                               {started(time.Hour, time.Hour), over(10 * time.Minute), Delete, JobOver, "idle_max_age of 10m0s"},
		"deletes a zombie that never started":            {waiting(time.Hour), over(10 * time.Minute), Delete, JobOver, ""},
		"and sooner if it is past pending_max_age":       {waiting(day), over(0), Delete, NeverStarted, ""},
		"spares upstream's pod within its job's timeout": {started(59*time.Minute, time.Minute), unrecorded, Protect, Unknown, "timeout of 1h0m0s"},
		"deletes it after":                               {started(time.Hour, time.Minute), unrecorded, Delete, TimedOut, ""},
		"spares it past pending_max_age":                 {podFacts{jobID: 7, timeout: 3 * day, created: now.Add(-2 * day)}, unrecorded, Protect, Unknown, ""},
		"protects it when it gives no timeout":           {podFacts{jobID: 7, created: ancient}, unrecorded, Protect, Unknown, ""},
		"protects what it cannot ask about":              {started(9*day, 9*day), jobStatus{fault: errors.New("502")}, Protect, Unknown, "502"},
		"also if that never started":                     {waiting(9 * day), jobStatus{}, Protect, Unknown, ""},
		"is not fooled by a pod from the future":         {waiting(-time.Hour), unrecorded, Protect, Unknown, ""},
		"spares a kept pod past its job's timeout":       {keptPastTimeout, unrecorded, Keep, Young, "1m0s more"},
		"spares a kept pod whose manager has died":       {kept(time.Minute), over(day), Keep, Young, "1m0s more"},
		"deletes a kept pod whose time is up":            {kept(0), unrecorded, Delete, JobOver, "ended 0s ago"},
		"leaves that to a manager that has its job":      {kept(0), jobStatus{phase: jobOver, owner: ownerAlive}, Keep, Busy, "a manager has"},
		"ignores a pause pod":                            {podFacts{pause: true, created: ancient}, over(day), Ignore, Foreign, "pause"},
		"ignores a stranger":                             {podFacts{created: ancient}, over(day), Ignore, Foreign, ""},
		"ignores a pod on its way out":                   {podFacts{jobID: 7, terminating: true, created: ancient}, over(day), Ignore, Leaving, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := classify(tc.pod, tc.status, defaults, now)
			assert.Equal(t, []any{tc.action, tc.reason}, []any{got.Action, got.Reason})
			assert.Contains(t, got.Detail, tc.says)
		})
	}
}

func TestNoThresholdsEndangerALiveJobOrAnUnknownOne(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	span := func() time.Duration { return time.Duration(1 + random.Int64N(int64(4*day))) }
	deletions := 0
	for range 5000 {
		limits := &common.KubernetesReaperConfig{PendingMaxAge: span(), IdleMaxAge: span(), BusyMaxAge: span()}
		ran := span()
		pod := []podFacts{waiting(span()), started(ran+span(), ran)}[random.IntN(2)]
		status := jobStatus{phase: []jobPhase{jobUnknown, jobLive, jobOver}[random.IntN(3)], owner: store.Liveness(random.IntN(4))}
		if classify(pod, status, limits, now).Action != Delete {
			continue
		}
		deletions++
		require.NotEqual(t, jobUnknown, status.phase)
		require.Equal(t, ownerGone, status.owner)
		if status.phase == jobLive && !pod.started.IsZero() {
			require.GreaterOrEqual(t, ran, limits.BusyMaxAge)
		}
	}
	assert.Greater(t, deletions, 100, "too few cases reach the assertions")
}

func TestDeletionLimit(t *testing.T) {
	for name, tc := range map[string]struct{ pods, want int }{
		"no pods":                    {pods: 0, want: 10},
		"a tenth rounds down":        {pods: 109, want: 10},
		"a tenth is above the least": {pods: 110, want: 11},
		"many pods":                  {pods: 5000, want: 500},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, deletionLimit(tc.pods))
		})
	}
}
