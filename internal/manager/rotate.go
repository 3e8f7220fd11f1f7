package manager

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// rotateAt is the share of a token's life after which it is traded in.
	rotateAt = 0.75
	// A failed rotation is tried again after a twentieth of the token's remaining life, within these bounds.
	minRotationRetry = 5 * time.Second
	maxRotationRetry = time.Hour
	saveRetry        = time.Minute
)

// issuedToken is a runner token with its dates.
type issuedToken struct {
	value             string
	obtained, expires time.Time
}

// rotationDue returns when the runner's token should be traded in, or zero for never.
func rotationDue(runner *common.RunnerConfig) time.Time {
	obtained, expires := runner.TokenObtainedAt, runner.TokenExpiresAt
	switch {
	case !expires.After(obtained):
		return time.Time{}
	case obtained.IsZero():
		// Its life is not known. A new token comes with both dates.
		return time.Unix(0, 0)
	}
	return obtained.Add(time.Duration(float64(expires.Sub(obtained)) * rotateAt))
}

// withLatestToken returns the entry as it is after every rotation that began at its token.
func withLatestToken(entry *common.RunnerConfig, rotated map[string]issuedToken) *common.RunnerConfig {
	for range len(rotated) {
		next, ok := rotated[entry.Token]
		if !ok {
			break
		}
		updated := *entry
		updated.Token, updated.TokenObtainedAt, updated.TokenExpiresAt = next.value, next.obtained, next.expires
		entry = &updated
	}
	return entry
}

// nextRotation returns the first session whose token is due. If none is, it returns nil and the time at which
// one will be, or zero for never. retryAt holds, by token, the time before which it is not tried again.
func nextRotation(sessions []session, retryAt map[string]time.Time, now time.Time) (due session, soonest time.Time) {
	for _, s := range sessions {
		at := rotationDue(s.config())
		if at.IsZero() {
			continue
		}
		if at = later(at, retryAt[s.config().Token]); !at.After(now) {
			return s, time.Time{}
		}
		if soonest.IsZero() || at.Before(soonest) {
			soonest = at
		}
	}
	return nil, soonest
}

// tokenRotator trades in runner tokens before they expire, and saves the new ones.
type tokenRotator struct {
	monitor *monitor
	// sessions lists those whose tokens are in use. It is called under the monitor's lock.
	sessions func() []session
	// apply puts a new token to use. It is called without the lock.
	apply func(old string, token issuedToken) error
	store tokenStore

	clock             clock.PassiveClock
	log               logrus.FieldLogger
	saves, saveErrors prometheus.Counter
}

// run rotates the tokens that are due, one at a time, until ctx ends.
func (t *tokenRotator) run(ctx context.Context) {
	retryAt := map[string]time.Time{}
	var due session
	findDue := func(now time.Time) (_ bool, soonest time.Time) {
		due, soonest = nextRotation(t.sessions(), retryAt, now)
		return due != nil, soonest
	}
	for t.monitor.await(ctx, findDue) {
		config := due.config()
		log := logOf(t.log, config).WithField("expires", config.TokenExpiresAt)
		if spec.RunnerFlag(config, featureflags.DisableAutomaticTokenRotation) {
			log.Warnf("The runner's token will expire, and %s is set; `gitlab-runner reset-token` renews it", featureflags.DisableAutomaticTokenRotation)
		} else if err := t.rotate(ctx, due); err != nil {
			log.WithError(err).Error("Could not rotate the runner's token")
		}
		now := t.clock.Now()
		retryAt[config.Token] = now.Add(min(max(config.TokenExpiresAt.Sub(now).Abs()/20, minRotationRetry), maxRotationRetry))
	}
}

func (t *tokenRotator) rotate(ctx context.Context, s session) error {
	old := s.config().Token
	// The old token dies at once, so the trade must not begin unless the new one can be kept.
	if err := t.store.canSaveToken(old); err != nil {
		return fmt.Errorf("a new token could not be saved: %w", err)
	}
	// Nor may a shutdown cut it between GitLab's answer and the file.
	identity, err := s.ResetToken(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	// The file keeps whole seconds, and the reload that follows should find nothing changed.
	token := issuedToken{identity.Token, t.clock.Now().UTC().Truncate(time.Second), identity.ExpiresAt.UTC().Truncate(time.Second)}
	log := logOf(t.log, s.config()).WithField("new_token", common.ShortenToken(token.value))
	log.Info("Rotated the runner's token")

	err = t.apply(old, token)
	if err != nil {
		log.WithError(err).Error("The new token will be used from the next reload")
	}

	for {
		if err = t.store.saveToken(old, token); err == nil {
			t.saves.Inc()
			return nil
		}
		t.saveErrors.Inc()
		if ctx.Err() != nil {
			return fmt.Errorf("the new token is lost; reset it in GitLab: %w", err)
		}
		log.WithError(err).Error("The new token is in use but not saved, and a restart would lose it; trying again")
		t.monitor.sleep(ctx, saveRetry)
	}
}
