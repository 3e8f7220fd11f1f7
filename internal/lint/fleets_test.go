package lint

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/config"
)

func TestFleetsThatShareNodes(t *testing.T) {
	const (
		entry     = "\n[[runners]]\n[runners.kubernetes]\ncpu_request = '1'\n"
		pool      = "autoscaler.policy = [{idle_count = 1}]\n"
		tolerant  = "node_tolerations = {'fleet=large' = 'NoSchedule'}\n"
		elsewhere = "affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms = " +
			"[{match_expressions = [{key = 'fleet', operator = 'NotIn', values = ['large']}]}]\n"
	)
	for name, tc := range map[string]struct {
		first, second string
		warned        []string
	}{
		"no pools":                    {},
		"one pool":                    {first: pool, warned: []string{"runners[0]"}},
		"two pools":                   {pool, pool, []string{"runners[0]", "runners[1]"}},
		"different namespaces":        {pool, "namespace = 'other'", []string{"runners[0]"}},
		"only one selects nodes":      {pool + "node_selector.fleet = 'large'", "", []string{"runners[0]"}},
		"selectors on different keys": {pool + "node_selector.fleet = 'large'", "node_selector.zone = 'a'", []string{"runners[0]"}},
		"both tolerate the taint":     {pool + tolerant, tolerant, []string{"runners[0]"}},
		"the same affinity":           {pool + elsewhere, elsewhere, []string{"runners[0]"}},
		"nodes of their own":          {first: pool + "node_selector.fleet = 'large'", second: pool + "node_selector.fleet = 'small'"},
		"a taint keeps the other off": {first: pool + tolerant},
		"an affinity keeps it off":    {first: pool, second: elsewhere},
		"another cluster":             {first: pool, second: "context = 'other'"},
		"ranked pools":                {first: pool, second: pool + "autoscaler.pause_pod_priority_class_name = 'lower'"},
	} {
		t.Run(name, func(t *testing.T) {
			loaded, err := config.Parse("", []byte(entry+tc.first+entry+tc.second))
			require.NoError(t, err)
			traps := Traps(loaded)
			require.Len(t, traps, len(tc.warned))
			for i, runner := range tc.warned {
				assert.Equal(t, runner+".kubernetes.autoscaler", traps[i].Key)
				assert.Contains(t, traps[i].Message, "docs/guides/size-the-pool.md#fleets-that-share-nodes")
				assert.NotContains(t, traps[i].Message, runner)
			}
		})
	}
}
