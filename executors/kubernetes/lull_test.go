package kubernetes

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAFinishedPodWaitsOnlyForABurst(t *testing.T) {
	for name, c := range map[string]struct {
		traffic        traffic
		begins, goesOn bool
	}{
		"a quiet node":          {traffic{}, false, false},
		"a few starting":        {traffic{starting: minBurst - 1}, false, true},
		"a burst":               {traffic{starting: minBurst}, true, true},
		"a job wants some room": {traffic{starting: 50, wantedRoom: true}, false, false},
	} {
		assert.Equal(t, []bool{c.begins, c.goesOn}, []bool{c.traffic.isBusy(false), c.traffic.isBusy(true)}, name)
	}
}
