package spec

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestKeepFor(t *testing.T) {
	for name, c := range map[string]struct {
		asked      string
		most, want time.Duration
		warns      string
	}{
		"not asked":             {most: time.Hour},
		"declined":              {asked: "false"},
		"no time":               {asked: "0s"},
		"as long as is allowed": {asked: "true", most: time.Hour, want: time.Hour},
		"a shorter time":        {asked: "10m", most: time.Hour, want: 10 * time.Minute},
		"a longer time":         {asked: "2h", most: time.Hour, want: time.Hour, warns: "is cut to"},
		"not allowed":           {asked: "true", warns: "does not set keep_failed_pods_for"},
		"a number with no unit": {asked: "10", most: time.Hour, warns: "neither"},
		"a negative time":       {asked: "-1m", most: time.Hour, warns: "neither"},
	} {
		t.Run(name, func(t *testing.T) {
			span, warning := keepFor(c.asked, c.most)
			assert.Equal(t, c.want, span)
			assert.Contains(t, warning, c.warns)
			assert.Equal(t, c.warns == "", warning == "")
		})
	}
}
