package manager

import (
	"errors"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// heldAfter is how long an empty answer must take to count as a long poll that GitLab ended. No header
	// tells it from the answer of a GitLab that does not hold requests.
	heldAfter = 100 * time.Millisecond
	// eagerBurst is how many requests a runner may be ahead of check_interval without getting a job.
	eagerBurst = 4
	// maxBackoff caps the pause after failed requests, unless check_interval or GitLab asks for more.
	maxBackoff = 10 * time.Second
)

// pollSettings holds the settings by which a runner asks for jobs.
type pollSettings struct {
	interval    time.Duration
	strict      bool
	maxRequests int
	adaptive    bool
	// After unhealthyLimit refusals of its token in a row, a runner waits for unhealthyInterval.
	unhealthyLimit    int
	unhealthyInterval time.Duration
}

func pollSettingsOf(config *common.Config, runner *common.RunnerConfig) pollSettings {
	return pollSettings{
		interval:          config.GetCheckInterval(),
		strict:            runner.StrictCheckInterval,
		maxRequests:       runner.GetRequestConcurrency(),
		adaptive:          spec.RunnerFlag(runner, featureflags.UseAdaptiveRequestConcurrency),
		unhealthyLimit:    runner.GetUnhealthyRequestsLimit(),
		unhealthyInterval: runner.GetUnhealthyInterval(),
	}
}

// pollSchedule decides when a runner asks for a job, and how many requests it may have open.
type pollSchedule struct {
	pollSettings

	// lastUpdate is the version of the queue in which GitLab last found nothing.
	lastUpdate string
	// extra is how many requests beyond one the flow of jobs has earned.
	extra int
	// flowing says that the last answer was a job.
	flowing bool
	// next is when the next request is due.
	next time.Time
	// spent is the time up to which requests have used their allowance of one for each interval.
	spent time.Time
	// backoffUntil is the end of a wait that the answer to another open request must not shorten.
	backoffUntil       time.Time
	failures, refusals int
	// waits is the back-off of the present run of failures.
	waits *backoff.Backoff
}

func (p *pollSchedule) due() time.Time { return later(p.next, p.backoffUntil) }

// window is how many requests may be open.
func (p *pollSchedule) window() int {
	if !p.adaptive {
		return p.maxRequests
	}
	return min(1+p.extra, p.maxRequests)
}

// unhealthy reports whether GitLab has refused the token so often that the runner has stopped asking.
func (p *pollSchedule) unhealthy(now time.Time) bool {
	return p.refusals >= p.unhealthyLimit && now.Before(p.backoffUntil)
}

// opened notes a request.
func (p *pollSchedule) opened(now time.Time) {
	if p.flowing && !p.strict {
		return
	}
	p.next = now.Add(p.interval)
	p.spent = later(p.spent, now).Add(p.interval)
	if most := now.Add(eagerBurst * p.interval); p.spent.After(most) {
		p.spent = most
	}
}

// gotJob allows one more open request, because more jobs may be waiting.
func (p *pollSchedule) gotJob(now time.Time) {
	p.failures, p.refusals, p.lastUpdate, p.spent = 0, 0, "", time.Time{}
	p.flowing, p.extra = true, min(p.extra+1, p.maxRequests-1)
	if !p.strict {
		p.next = now
	}
}

// gotNothing asks again at once when that can bring a job or open a long poll: after a long poll, a lost
// race, or news of the queue.
func (p *pollSchedule) gotNothing(offer network.Offer, opened, now time.Time) {
	news := offer.LastUpdate != "" && offer.LastUpdate != p.lastUpdate
	if news {
		p.lastUpdate = offer.LastUpdate
	}
	p.failures, p.refusals, p.flowing = 0, 0, false
	if !offer.Conflict {
		p.extra /= 2
	}
	p.next = opened.Add(p.interval)
	if !p.strict && (news || offer.Conflict || now.Sub(opened) >= heldAfter) {
		p.next = p.spent.Add(-(eagerBurst - 1) * p.interval)
	}
}

// failed backs off, for as long as GitLab asks if it does.
func (p *pollSchedule) failed(err error, now time.Time) {
	limit := max(p.interval, maxBackoff)
	if p.failures == 0 || p.waits == nil {
		p.waits = backoff.New(p.interval, limit)
	}
	wait := min(p.waits.Next(), limit)
	p.flowing, p.extra = false, 0
	p.failures++
	if status, ok := errors.AsType[*network.StatusError](err); ok {
		wait = max(wait, status.RetryAfter)
	}
	if errors.Is(err, network.ErrForbidden) {
		p.refusals++
		if p.refusals >= p.unhealthyLimit {
			wait = max(wait, p.unhealthyInterval)
		}
	}
	p.backoffUntil = later(p.backoffUntil, now.Add(wait))
}

// reset takes up reloaded settings. It makes an unhealthy runner ask again, since the reload may have fixed
// the token. It does not end a wait that GitLab asked for.
func (p *pollSchedule) reset(settings pollSettings) {
	if p.refusals > 0 {
		p.refusals, p.failures, p.backoffUntil = 0, 0, time.Time{}
	}
	if settings.interval != p.interval {
		p.waits = nil
	}
	p.pollSettings, p.next, p.spent = settings, time.Time{}, time.Time{}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
