package network

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"

	"github.com/gitlabrunner/gitlab-runner/common"
)

const runnerTokenHeader = "Runner-Token"

// Identity is what GitLab says of a runner. ExpiresAt is zero for a token that does not expire.
type Identity struct {
	ID        int64     `json:"id"`
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"token_expires_at"`
}

// Registration holds the settings that GitLab keeps for a runner made with a registration token.
type Registration struct {
	Description     string `json:"description,omitempty"`
	MaintenanceNote string `json:"maintenance_note,omitempty"`
	// Tags are separated by commas.
	Tags        string `json:"tag_list,omitempty"`
	RunUntagged bool   `json:"run_untagged"`
	Locked      bool   `json:"locked"`
	AccessLevel string `json:"access_level,omitempty"`
	// MaximumTimeout is in seconds.
	MaximumTimeout int  `json:"maximum_timeout,omitempty"`
	Paused         bool `json:"paused"`
}

type runnerBody struct {
	*Registration
	Token      string        `json:"token"`
	SystemID   string        `json:"system_id,omitempty"`
	LastUpdate string        `json:"last_update,omitempty"`
	Info       *info         `json:"info,omitempty"`
	Session    *spec.Session `json:"session,omitempty"`
}

func runnerCall(endpoint, method, path string, body runnerBody) call {
	return newCall(endpoint, method, path, runnerTokenHeader, body.Token).withJSON(body)
}

// Verify asks whether GitLab accepts the runner's token; a refusal matches ErrForbidden. An old GitLab
// gives an empty Identity.
func (c *Client) Verify(ctx context.Context) (Identity, error) {
	body := runnerBody{Token: c.runner.Token, SystemID: c.systemID, Info: &c.info}
	answer, err := c.expect(ctx, runnerCall("verify", http.MethodPost, "runners/verify", body), http.StatusOK)
	if err != nil || string(bytes.Trim(answer, "\"\r\n ")) == "200" {
		return Identity{}, err
	}
	return decodeIdentity(answer)
}

// Register makes a new runner with a registration token. The token of the client's runner is not used.
func (c *Client) Register(ctx context.Context, registrationToken string, settings Registration) (Identity, error) {
	body := runnerBody{Registration: &settings, Token: registrationToken, Info: &c.info}
	return c.newToken(ctx, runnerCall("register", http.MethodPost, "runners", body))
}

// Unregister removes this manager from a runner that was made in GitLab's UI, and any other runner whole.
func (c *Client) Unregister(ctx context.Context) error {
	path, body := "runners", runnerBody{Token: c.runner.Token}
	if common.IsAuthenticationToken(body.Token) {
		path, body.SystemID = "runners/managers", c.systemID
	}
	_, err := c.expect(ctx, runnerCall("unregister", http.MethodDelete, path, body), http.StatusNoContent)
	return err
}

// ResetToken trades the runner's token for a new one. The old one stops working at once.
func (c *Client) ResetToken(ctx context.Context) (Identity, error) {
	return c.newToken(ctx, runnerCall("reset_token", http.MethodPost, "runners/reset_authentication_token", runnerBody{Token: c.runner.Token}))
}

// ResetTokenWithPAT is ResetToken on the authority of a personal access token. It needs the runner's ID.
func (c *Client) ResetTokenWithPAT(ctx context.Context, pat string) (Identity, error) {
	path := fmt.Sprintf("runners/%d/reset_authentication_token", c.runner.ID)
	return c.newToken(ctx, newCall("reset_token", http.MethodPost, path, "Private-Token", pat).withJSON(struct{}{}))
}

func (c *Client) newToken(ctx context.Context, r call) (Identity, error) {
	answer, err := c.expect(ctx, r, http.StatusCreated)
	if err != nil {
		return Identity{}, err
	}
	identity, err := decodeIdentity(answer)
	if err == nil && identity.Token == "" {
		err = errors.New("GitLab's answer holds no token")
	}
	return identity, err
}

// expect returns the body of an answer with the wanted status.
func (c *Client) expect(ctx context.Context, r call, status int) ([]byte, error) {
	got, err := c.retrying(ctx, r)
	if err == nil && got.status != status {
		err = c.unexpected(r, got)
	}
	return got.body, err
}

func decodeIdentity(body []byte) (Identity, error) {
	var identity Identity
	if err := json.Unmarshal(body, &identity); err != nil {
		return Identity{}, fmt.Errorf("the answer is not from GitLab's API; check url: %w", err)
	}
	return identity, nil
}
