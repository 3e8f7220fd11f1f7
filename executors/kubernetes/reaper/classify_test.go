package reaper

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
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
	live := func(by owner) evidence { return evidence{status: jobLive, owner: by} }
	over := func(ago time.Duration) evidence { return evidence{status: jobOver, overSince: now.Add(-ago)} }
	unrecorded := evidence{status: jobUnrecorded}
	ancient := now.Add(-100 * day)

	for name, tc := range map[string]struct {
		pod      podFacts
		evidence evidence
		action   Action
		reason   Reason
		says     string
	}{
		"spares a live job":                              {started(47*time.Hour, 47*time.Hour), live(nobody), Keep, Busy, "47h0m0s ago"},
		"counts from the job's start and not the pod's":  {started(70*time.Hour, 47*time.Hour), live(nobody), Keep, Busy, ""},
		"ends a hung job that nobody drives":             {started(2*day, 2*day), live(nobody), Delete, Hung, "busy_max_age of 48h0m0s"},
		"lets this process end its own job first":        {started(2*day, 2*day), live(thisProcess), Keep, Busy, ""},
		"ends it when this process has not":              {started(3*day, 2*day+ownerGrace), live(thisProcess), Delete, Hung, ""},
		"never ends another manager's live job":          {started(9*day, 9*day), live(anotherManager), Keep, Busy, "another manager"},
		"leaves a wait for room to poll_timeout":         {waiting(9 * day), live(thisProcess), Keep, Busy, "has waited"},
		"also another manager's wait":                    {waiting(9 * day), live(anotherManager), Keep, Busy, ""},
		"leaves a young orphan to be adopted":            {waiting(23 * time.Hour), live(nobody), Keep, Busy, ""},
		"deletes an old one":                             {waiting(day), live(nobody), Delete, NeverStarted, "pending_max_age of 24h0m0s"},
		"counts idleness from the job's end":             {started(9*day, 9*day), over(9 * time.Minute), Keep, Young, "idle_max_age"},
		"deletes a zombie":                               {started(time.Hour, time.Hour), over(10 * time.Minute), Delete, JobOver, "idle_max_age of 10m0s"},
		"deletes a zombie that never started":            {waiting(time.Hour), over(10 * time.Minute), Delete, JobOver, ""},
		"and sooner if it is past pending_max_age":       {waiting(day), over(0), Delete, NeverStarted, ""},
		"spares upstream's pod within its job's timeout": {started(59*time.Minute, time.Minute), unrecorded, Protect, Unknown, "timeout of 1h0m0s"},
		"deletes it after":                               {started(time.Hour, time.Minute), unrecorded, Delete, TimedOut, ""},
		"spares it past pending_max_age":                 {podFacts{jobID: 7, timeout: 3 * day, created: now.Add(-2 * day)}, unrecorded, Protect, Unknown, ""},
		"protects it when it gives no timeout":           {podFacts{jobID: 7, created: ancient}, unrecorded, Protect, Unknown, ""},
		"protects what it cannot ask about":              {started(9*day, 9*day), evidence{fault: errors.New("502")}, Protect, Unknown, "502"},
		"also if that never started":                     {waiting(9 * day), evidence{}, Protect, Unknown, ""},
		"is not fooled by a pod from the future":         {waiting(-time.Hour), unrecorded, Protect, Unknown, ""},
		"ignores a pause pod":                            {podFacts{pause: true, created: ancient}, over(day), Ignore, Foreign, "pause"},
		"ignores a stranger":                             {podFacts{created: ancient}, over(day), Ignore, Foreign, ""},
		"ignores a pod on its way out":                   {podFacts{jobID: 7, terminating: true, created: ancient}, over(day), Ignore, Leaving, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := classify(tc.pod, tc.evidence, defaults, now)
			assert.Equal(t, []any{tc.action, tc.reason}, []any{got.Action, got.Reason})
			assert.Contains(t, got.Detail, tc.says)
		})
	}
}

func TestNoThresholdsEndangerALiveJobOrAnUnknownOne(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	span := func() time.Duration { return time.Duration(1 + random.Int64N(int64(4*day))) }
	for range 5000 {
		limits := &common.KubernetesReaperConfig{PendingMaxAge: span(), IdleMaxAge: span(), BusyMaxAge: span()}
		ran := span()
		pod := []podFacts{waiting(span()), started(ran+span(), ran)}[random.IntN(2)]
		e := evidence{status: []jobStatus{jobUnknown, jobLive}[random.IntN(2)], owner: owner(random.IntN(4))}
		if classify(pod, e, limits, now).Action != Delete {
			continue
		}
		require.Equal(t, jobLive, e.status)
		require.NotEqual(t, anotherManager, e.owner)
		if pod.started.IsZero() {
			require.Equal(t, nobody, e.owner)
		} else {
			require.GreaterOrEqual(t, ran, limits.BusyMaxAge)
		}
	}
}

func TestDeletionLimit(t *testing.T) {
	for pods, want := range map[int]int{0: 10, 109: 10, 110: 11, 5000: 500} {
		assert.Equal(t, want, deletionLimit(pods))
	}
}
