package kubernetes

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAFinishedPodWaitsOnlyForABurst(t *testing.T) {
	for name, c := range map[string]struct {
		traffic traffic
		busy    bool
	}{
		"a quiet node":          {traffic{}, false},
		"a few starting":        {traffic{starting: minBurst - 1}, false},
		"a burst":               {traffic{starting: minBurst}, true},
		"the last of a burst":   {traffic{starting: 1, waiting: 1}, true},
		"after a burst":         {traffic{waiting: 9}, false},
		"a job wants some room": {traffic{starting: 50, wantedRoom: true}, false},
	} {
		assert.Equal(t, c.busy, c.traffic.isBusy(), name)
	}
}
