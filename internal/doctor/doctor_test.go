package doctor

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

func TestTheTokenIsVerifiedUnderASteadyID(t *testing.T) {
	sent := make(chan any, 1)
	gitlab := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body map[string]any
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&body))
		sent <- body["system_id"]
		fmt.Fprint(w, `{"id": 1}`)
	}))
	defer gitlab.Close()

	runner := &common.RunnerConfig{URL: gitlab.URL, Token: "glrt-a"}
	for name, tc := range map[string]struct{ saved, want string }{
		"no ID is saved": {want: standInID},
		"an ID is saved": {saved: "s_0123456789ab", want: "s_0123456789ab"},
	} {
		t.Run(name, func(t *testing.T) {
			check := checkToken(t.Context(), runner, Options{SystemID: tc.saved, Network: network.Options{Log: logrus.New()}})
			require.Equal(t, OK, check.Status, check.Message)
			assert.Equal(t, tc.want, <-sent)
			assert.Equal(t, tc.saved == "", strings.Contains(check.Message, standInID))
		})
	}
}
