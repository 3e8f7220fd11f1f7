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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// sources holds all that an inquiry can be told.
type sources struct {
	corev1client.SecretInterface
	GitLab

	pod                           podFacts
	owner                         jobstate.Owner
	sealedWith                    string
	over, owned                   bool
	pulse                         *driver.Pulse
	secretErr, gitlabErr, execErr error
}

func (s *sources) Secrets(string) corev1client.SecretInterface { return s }

func (s *sources) Get(context.Context, string, metav1.GetOptions) (*corev1.Secret, error) {
	state := &jobstate.State{Assignment: spec.Assignment{Payload: &spec.Payload{ID: 7, Token: "job"}}}
	secret, err := jobstate.NewSecret(&corev1.Pod{}, state, s.owner, s.sealedWith)
	return secret, errors.Join(err, s.secretErr)
}

func (s *sources) JobIsLive(_ context.Context, token string) (bool, error) {
	return token == "job" && !s.over, s.gitlabErr
}

func TestInquiry(t *testing.T) {
	fault := errors.New("no answer")
	for name, tc := range map[string]struct {
		edit   func(*sources)
		status jobStatus
		owner  owner
	}{
		"our own job needs no call":      {func(s *sources) { s.owned, s.secretErr = true, fault }, jobLive, thisProcess},
		"upstream's pod":                 {func(s *sources) { s.pod.secret = "" }, jobUnrecorded, 0},
		"a job that was never saved":     {func(s *sources) { s.secretErr = apierrors.NewNotFound(corev1.Resource("secrets"), "x") }, jobUnrecorded, 0},
		"a Secret that cannot be read":   {func(s *sources) { s.over, s.secretErr = true, fault }, jobUnknown, 0},
		"another token's Secret":         {func(s *sources) { s.over, s.sealedWith = true, "other" }, jobUnknown, 0},
		"another job's Secret":           {func(s *sources) { s.over, s.pod.jobID = true, 8 }, jobUnknown, 0},
		"GitLab is down":                 {func(s *sources) { s.over, s.gitlabErr = true, fault }, jobUnknown, 0},
		"a job that is over":             {func(s *sources) { s.over = true }, jobOver, 0},
		"a young job needs no exec":      {func(s *sources) { s.pod.started, s.execErr = now, fault }, jobLive, anotherManager},
		"a live twin of our system ID":   {func(s *sources) { s.owner.SystemID, s.pulse.Silence = "ours", time.Second }, jobLive, anotherManager},
		"a dead twin of our system ID":   {func(s *sources) { s.owner.SystemID = "ours" }, jobLive, nobody},
		"an owner heard in the pod":      {func(s *sources) { s.pulse.Silence = 5 * time.Second }, jobLive, anotherManager},
		"an owner that has just claimed": {func(s *sources) { s.owner.Heartbeat = now }, jobLive, anotherManager},
		"a silent owner":                 {func(*sources) {}, jobLive, nobody},
		"a pod that cannot be asked":     {func(s *sources) { s.execErr = fault }, jobUnknown, 0},
		"a pod that died long ago":       {func(s *sources) { s.pod.stopped, s.execErr = now.Add(-day), fault }, jobLive, nobody},
		"a pod that nobody waits for":    {func(s *sources) { s.pod.started, s.owner.SystemID = time.Time{}, "ours" }, jobLive, nobody},
		"a pod that its owner waits for": {func(s *sources) { s.pod.started, s.owner.Heartbeat = time.Time{}, now }, jobLive, anotherManager},
	} {
		t.Run(name, func(t *testing.T) {
			s := &sources{pod: started(3*day, 3*day), sealedWith: "token", pulse: &driver.Pulse{Silence: time.Hour}}
			s.pod.secret = "state"
			tc.edit(s)
			probe := func(context.Context, podFacts, driver.Layout) (*driver.Pulse, error) { return s.pulse, s.execErr }
			got := inquiry{secrets: s, probe: probe, limits: defaults, Options: &Options{
				Runner: &common.RunnerConfig{Token: "token"}, GitLab: s, SystemID: "ours", Clock: clocktesting.NewFakeClock(now),
				Owns: func(int64) bool { return s.owned },
			}}.inquire(t.Context(), s.pod)
			assert.Equal(t, []any{tc.status, tc.owner}, []any{got.status, got.owner})
			assert.Equal(t, tc.status == jobUnknown, got.fault != nil)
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
