package poolview

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
)

func TestWeek(t *testing.T) {
	runner := &common.RunnerConfig{Name: "ci", Kubernetes: common.KubernetesConfig{CPURequest: "500m", MemoryRequest: "2Gi"}}
	friday := time.Date(2026, time.March, 27, 15, 0, 0, 0, time.UTC)
	text, err := Week(runner, 0, friday)
	require.NoError(t, err)
	assert.Contains(t, text, "has no pool")

	runner.Kubernetes.Autoscaler = &common.KubernetesAutoscalerConfig{Policy: []common.AutoscalerPolicyConfig{
		{Periods: []string{"* 8-17 * * mon-fri"}, Timezone: "Europe/Berlin", IdleCount: 2, ScaleFactor: 1, IdleTime: 30 * time.Minute},
	}}
	text, err = Week(runner, 4, friday)
	require.NoError(t, err)
	assert.Equal(t, `Runner "ci": most pause pods in each hour (Europe/Berlin), with 4 jobs running

           00 01 02 03 04 05 06 07 08 09 10 11 12 13 14 15 16 17 18 19 20 21 22 23
Fri Mar 27  .  .  .  .  .  .  .  .  4  4  4  4  4  4  4  4  4  4  4  .  .  .  .  .
Sat Mar 28  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .
Sun Mar 29  .  .     .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .
Mon Mar 30  .  .  .  .  .  .  .  .  4  4  4  4  4  4  4  4  4  4  4  .  .  .  .  .
Tue Mar 31  .  .  .  .  .  .  .  .  4  4  4  4  4  4  4  4  4  4  4  .  .  .  .  .
Wed Apr  1  .  .  .  .  .  .  .  .  4  4  4  4  4  4  4  4  4  4  4  .  .  .  .  .
Thu Apr  2  .  .  .  .  .  .  .  .  4  4  4  4  4  4  4  4  4  4  4  .  .  .  .  .

Each pause pod holds 500m CPU and 2Gi of memory.
These 7 days: 210.0 pod-hours, 105.0 CPU-hours, 420.0 GiB-hours, for each manager.
`, text)
}

func TestDescribe(t *testing.T) {
	assert.Equal(t, "Now: no pause pods in namespace ci\n", describe(nil, "ci"))
	assert.Equal(t, "Now: 1 of 2 ready in ci/a, heartbeat 5s ago\n     over quota\nNow: 3 of 3 ready in ci/b, left for the next manager 1m0s ago\n",
		describe([]autoscaler.Status{
			{Name: "a", Ready: 1, Wanted: 2, Silence: 5 * time.Second, Refusal: "over quota"},
			{Name: "b", Ready: 3, Wanted: 3, Silence: time.Minute, Released: true},
		}, "ci"))
}
