package period

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContains(t *testing.T) {
	// 2026-03-02 is a Monday.
	tests := map[string]struct {
		periods []string
		zone    string
		in, out []string
	}{
		"no periods means always": {in: []string{"2026-03-02T03:04:05Z"}},
		"a range covers its last hour to the end": {
			periods: []string{"* 8-17 * * mon-fri"}, zone: "UTC",
			in:  []string{"2026-03-02T08:00:00Z", "2026-03-06T17:59:59Z"},
			out: []string{"2026-03-02T07:59:59Z", "2026-03-02T18:00:00Z", "2026-03-07T12:00:00Z"},
		},
		"one minute is covered whole": {
			periods: []string{"0 8 * * *"}, zone: "UTC",
			in: []string{"2026-03-02T08:00:59Z"}, out: []string{"2026-03-02T08:01:00Z"},
		},
		"day 7 is Sunday": {
			periods: []string{"* * * * 7"}, zone: "UTC",
			in: []string{"2026-03-01T12:00:00Z"}, out: []string{"2026-03-07T12:00:00Z"},
		},
		"a range may end on day 7": {
			periods: []string{"* * * * 6-7"}, zone: "UTC",
			in: []string{"2026-03-01T12:00:00Z", "2026-03-07T12:00:00Z"}, out: []string{"2026-03-02T12:00:00Z"},
		},
		"names in any case, and ranges that wrap": {
			periods: []string{" * 22-2  * Mar SAT-sun "}, zone: "UTC",
			in:  []string{"2026-03-01T02:59:00Z", "2026-03-07T22:00:00Z"},
			out: []string{"2026-03-01T03:00:00Z", "2026-03-02T01:00:00Z", "2026-04-04T23:00:00Z"},
		},
		"any period is enough": {
			periods: []string{"*/15 * * * *", "7,8 * * * *"}, zone: "UTC",
			in: []string{"2026-03-02T01:45:00Z", "2026-03-02T01:08:00Z"}, out: []string{"2026-03-02T01:09:00Z"},
		},
		"either of two narrowed day fields is enough": {
			periods: []string{"* * 15 * mon"}, zone: "UTC",
			in: []string{"2026-03-15T01:00:00Z", "2026-03-02T01:00:00Z"}, out: []string{"2026-03-03T01:00:00Z"},
		},
		"office hours move with daylight saving": {
			periods: []string{"* 8 * * *"}, zone: "Europe/Berlin",
			in:  []string{"2026-03-28T07:00:00Z", "2026-03-29T06:00:00Z"},
			out: []string{"2026-03-28T06:00:00Z", "2026-03-29T07:00:00Z"},
		},
		"a repeated hour counts twice and a skipped one never": {
			periods: []string{"* 2 * * *"}, zone: "Europe/Berlin",
			in:  []string{"2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"},
			out: []string{"2026-03-29T00:59:00Z", "2026-03-29T01:00:00Z", "2026-10-25T02:00:00Z"},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			set, err := Parse(tt.periods, tt.zone)
			require.NoError(t, err)
			for want, times := range map[bool][]string{true: tt.in, false: tt.out} {
				for _, text := range times {
					at, err := time.Parse(time.RFC3339, text)
					require.NoError(t, err)
					assert.Equal(t, want, set.Contains(at), text)
				}
			}
		})
	}
}

func TestParseNamesEveryFault(t *testing.T) {
	bad := []string{"", "* * 9-17 * * mon-fri *", "60 * * * *", "* * * * 8", "* * * * funday", "@daily", "TZ=UTC * * * *"}
	_, err := Parse(bad, "Mars/Olympus")
	require.ErrorContains(t, err, `"Mars/Olympus" is not a time zone`)
	for _, text := range bad {
		require.ErrorContains(t, err, `"`+text+`" is not a period`)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("* 8-17 * * mon-fri", "UTC")
	f.Add("*/5 22-2 1,15 jan 5-7", "Asia/Kolkata")
	f.Fuzz(func(t *testing.T, text, zone string) {
		set, err := Parse([]string{text}, zone)
		if err != nil {
			return
		}
		minute := time.Date(2026, time.March, 2, 8, 30, 0, 0, time.UTC)
		assert.Equal(t, set.Contains(minute), set.Contains(minute.Add(59*time.Second)))
	})
}
