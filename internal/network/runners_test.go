package network

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestRunnerCalls(t *testing.T) {
	const issued = `{"id":7,"token":"glrt-new","token_expires_at":"2027-01-02T03:04:05Z"}`
	identity := Identity{ID: 7, Token: "glrt-new", ExpiresAt: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)}
	ctx := t.Context()
	verify := func(c *Client) (Identity, error) { return c.Verify(ctx) }
	const withSystem = `{"system_id":"` + systemID + `","token":"` + runnerToken + `"}`

	for name, tc := range map[string]struct {
		call       func(*Client) (Identity, error)
		answer     canned
		line, body string
		want       Identity
	}{
		"verify":                  {verify, canned{status: 200, body: issued}, "POST /api/v4/runners/verify", withSystem, identity},
		"verify with no expiry":   {verify, canned{status: 200, body: `{"id":7,"token_expires_at":null}`}, "POST /api/v4/runners/verify", withSystem, Identity{ID: 7}},
		"verify on an old server": {verify, canned{status: 200, body: "200"}, "POST /api/v4/runners/verify", withSystem, Identity{}},
		"register": {
			func(c *Client) (Identity, error) {
				return c.Register(ctx, "legacy", Registration{Tags: "a,b", Locked: true})
			},
			canned{status: 201, body: issued}, "POST /api/v4/runners",
			`{"token":"legacy","tag_list":"a,b","locked":true,"paused":false,"run_untagged":false}`, identity,
		},
		"reset": {
			func(c *Client) (Identity, error) { return c.ResetToken(ctx) },
			canned{status: 201, body: issued}, "POST /api/v4/runners/reset_authentication_token", `{"token":"` + runnerToken + `"}`, identity,
		},
		"reset with a personal token": {
			func(c *Client) (Identity, error) { return c.ResetTokenWithPAT(ctx, "glpat-x") },
			canned{status: 201, body: issued}, "POST /api/v4/runners/7/reset_authentication_token", `{}`, identity,
		},
		"unregister a manager": {
			func(c *Client) (Identity, error) { return Identity{}, c.Unregister(ctx) },
			canned{status: 204}, "DELETE /api/v4/runners/managers", withSystem, Identity{},
		},
		"unregister a legacy runner": {
			func(c *Client) (Identity, error) { c.runner.Token = "glrtr-old"; return Identity{}, c.Unregister(ctx) },
			canned{status: 204}, "DELETE /api/v4/runners", `{"token":"glrtr-old"}`, Identity{},
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := serve(t, tc.answer)
			got, err := tc.call(client)
			require.NoError(t, err)
			assert.Equal(t, tc.want, got)
			assert.Equal(t, tc.line, server.calls()[0].line)
			assert.JSONEq(t, tc.body, server.calls()[0].json(t))
		})
	}
}

func TestRunnerCallFaults(t *testing.T) {
	client, _ := serve(t, canned{status: 403}, canned{status: 200, body: "<html>"}, canned{status: 201, body: "{}"})
	_, err := client.Verify(t.Context())
	require.ErrorIs(t, err, ErrForbidden)
	_, err = client.Verify(t.Context())
	require.ErrorContains(t, err, "not from GitLab's API")
	_, err = client.ResetToken(t.Context())
	require.ErrorContains(t, err, "no token")
}

func TestFirstContactDescribesTheRunner(t *testing.T) {
	client, server := serve(t, canned{status: 200, body: "200"})
	client.info = newInfo(&common.RunnerConfig{Labels: map[string]string{"zone": "own"}}, Options{Labels: map[string]string{"zone": "global", "team": "ci"}})
	_, err := client.Verify(t.Context())
	require.NoError(t, err)

	var body runnerBody
	require.NoError(t, json.Unmarshal([]byte(server.calls()[0].body), &body))
	assert.Equal(t, map[string]string{"zone": "own", "team": "ci"}, body.Info.Labels)
	assert.Equal(t, "kubernetes", body.Info.Executor)
	assert.True(t, body.Info.Features["cancel_gracefully"])
	assert.True(t, body.Info.Features["job_inputs"])
	for _, feature := range []string{"session", "terminal", "proxy", "native_steps_integration"} {
		assert.False(t, body.Info.Features[feature], feature)
	}
	assert.Regexp(t, `^[0-9a-f]{32}$`, server.calls()[0].header.Get("X-Request-Id"))
	assert.Regexp(t, `^gitlab-runner `, server.calls()[0].header.Get("User-Agent"))
}
