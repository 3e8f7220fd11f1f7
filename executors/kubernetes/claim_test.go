package kubernetes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
)

func TestVerdict(t *testing.T) {
	ago := func(seconds int) time.Time { return noon.Add(-time.Duration(seconds) * time.Second) }
	pulse := func(seconds int, connected bool) *driver.Pulse {
		return &driver.Pulse{Silence: noon.Sub(ago(seconds)), Connected: connected}
	}
	for name, c := range map[string]struct {
		signs     signs
		abandoned bool
	}{
		"waiting and renewed":             {signs{heartbeat: ago(16)}, false},
		"waiting and silent":              {signs{heartbeat: ago(41)}, true},
		"heard in the pod":                {signs{heartbeat: ago(9000), pulse: pulse(2, true)}, false},
		"reconnecting":                    {signs{heartbeat: ago(9000), pulse: pulse(10, false)}, false},
		"silent on an open stream":        {signs{heartbeat: ago(9000), pulse: pulse(41, true)}, true},
		"just claimed by a third":         {signs{heartbeat: ago(1), pulse: pulse(41, false)}, false},
		"its pod has just died":           {signs{heartbeat: ago(9000), mute: ago(5)}, false},
		"its pod died long ago":           {signs{heartbeat: ago(9000), mute: ago(41)}, true},
		"our former self":                 {signs{heartbeat: ago(9), pulse: pulse(2, false), restarted: ago(1)}, true},
		"our former self, pod waiting":    {signs{heartbeat: ago(9), restarted: ago(1)}, true},
		"a live twin":                     {signs{heartbeat: ago(9), pulse: pulse(2, true), restarted: ago(1)}, false},
		"a twin's new job":                {signs{heartbeat: ago(1), restarted: ago(5)}, false},
		"a twin that reconnects later on": {signs{heartbeat: ago(900), pulse: pulse(2, false), restarted: ago(600)}, false},
	} {
		_, abandoned := c.signs.verdict(noon)
		assert.Equal(t, c.abandoned, abandoned, name)
	}
}
