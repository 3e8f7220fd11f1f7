package manager

import (
	"context"
	"fmt"
	"time"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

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

// rotateTokens trades in each token before it expires, one at a time.
func (m *manager) rotateTokens(ctx context.Context, file configFile) {
	retryAt := map[string]time.Time{}
	var due session
	findDue := func(now time.Time) (_ bool, soonest time.Time) {
		for _, r := range m.runners {
			at := rotationDue(r.session.config())
			if r.retired || at.IsZero() {
				continue
			}
			if at = later(at, retryAt[r.session.config().Token]); !at.After(now) {
				due = r.session
				return true, at
			}
			if soonest.IsZero() || at.Before(soonest) {
				soonest = at
			}
		}
		return false, soonest
	}
	for m.monitor.await(ctx, findDue) {
		config := due.config()
		log := logOf(m.log, config).WithField("expires", config.TokenExpiresAt)
		if spec.RunnerFlag(config, featureflags.DisableAutomaticTokenRotation) {
			log.Warnf("The runner's token will expire, and %s is set; `gitlab-runner reset-token` renews it", featureflags.DisableAutomaticTokenRotation)
		} else if err := m.rotate(ctx, file, due); err != nil {
			log.WithError(err).Error("Could not rotate the runner's token")
		}
		now := m.clock.Now()
		retryAt[config.Token] = now.Add(min(max(config.TokenExpiresAt.Sub(now).Abs()/20, minRotationRetry), maxRotationRetry))
	}
}

func (m *manager) rotate(ctx context.Context, file configFile, s session) error {
	old := s.config().Token
	// The old token dies at once, so the trade must not begin unless the new one can be kept.
	if err := file.canSaveToken(old); err != nil {
		return fmt.Errorf("a new token could not be saved: %w", err)
	}
	// Nor may a shutdown cut it between GitLab's answer and the file.
	identity, err := s.ResetToken(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	// The file keeps whole seconds, and the reload that follows should find nothing changed.
	token := issuedToken{identity.Token, m.clock.Now().UTC().Truncate(time.Second), identity.ExpiresAt.UTC().Truncate(time.Second)}
	log := logOf(m.log, s.config()).WithField("new_token", common.ShortenToken(token.value))
	log.Info("Rotated the runner's token")

	err = m.applyToken(old, token)
	if err != nil {
		log.WithError(err).Error("The new token will be used from the next reload")
	}

	for {
		if err = file.saveToken(old, token); err == nil {
			m.metrics.configSaves.Inc()
			return nil
		}
		m.metrics.configSaveErrors.Inc()
		if ctx.Err() != nil {
			return fmt.Errorf("the new token is lost; reset it in GitLab: %w", err)
		}
		log.WithError(err).Error("The new token is in use but not saved, and a restart would lose it; trying again")
		m.monitor.sleep(ctx, saveRetry)
	}
}
