package history

import (
	"cmp"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var noon = time.Date(2026, time.March, 13, 12, 0, 0, 0, time.UTC)

func read(text string, opts FileOptions) (History, error) {
	opts.Zone = cmp.Or(opts.Zone, time.UTC)
	return Read(strings.NewReader(text), opts)
}

func TestCSVAsSpreadsheetsSaveIt(t *testing.T) {
	const clean = "start,duration_s\n2026-03-13T12:00:00Z,1234.5\n2026-03-13T13:00:00Z,60\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	require.NoError(t, err)
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)

	for name, tc := range map[string]struct {
		text string
		opts FileOptions
	}{
		"clean":                     {text: clean},
		"a BOM and CRLF":            {text: "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")},
		"Macintosh line ends":       {text: strings.ReplaceAll(clean, "\n", "\r")},
		"UTF-16 with tabs":          {text: utf16},
		"a title and empty rows":    {text: "Jobs of March,\n,\n" + clean + ",\n\n"},
		"two files joined":          {text: strings.Replace(clean, ".5\n", ".5\nstart,duration_s\n", 1)},
		"other columns, unsorted":   {text: "Job,Duration (s),Start\n\"a, b\",60,2026-03-13T13:00:00Z\nc,1234.5,2026-03-13T12:00:00Z"},
		"German":                    {text: "sep=;\nstart;duration_s\n13.03.2026 13:00:00;1.234,5\n13.03.2026 14:00:00;60\n", opts: FileOptions{Zone: berlin}},
		"American":                  {text: "start,duration_s\n3/13/2026 12:00 PM,\"1,234.5\"\n3/13/2026 1:00 PM,60\n"},
		"offsets":                   {text: "start,duration_s\n2026-03-13 13:00:00 +0100,1234.5\n2026-03-13 13:00:00 UTC,60\n"},
		"Unix times and stopwatch":  {text: "start,duration_s\n1773403200,0:20:34.5\n1773406800000,0:01:00\n"},
		"an order of dates, stated": {text: "start,duration_s\n13/03/26 12:00,1234.5\n13/03/26 13:00,60\n", opts: FileOptions{DateOrder: "dmy"}},
	} {
		t.Run(name, func(t *testing.T) {
			past, err := read(tc.text, tc.opts)
			require.NoError(t, err)
			assert.Equal(t, []Job{{noon, 1234500 * time.Millisecond}, {noon.Add(time.Hour), time.Minute}}, past.Jobs)
		})
	}
}

func TestCSVLeavesOutUnfinishedJobs(t *testing.T) {
	const header, finished = "id,start,duration_s\n", "1,2026-03-13T12:00:00Z,1.500\n"
	for name, tc := range map[string]struct{ rows, count string }{
		"a job that still runs":     {finished + "2,2026-03-13T13:00:00Z,\n", "1"},
		"a job that never started":  {"2,,\n" + finished, "1"},
		"spaces and empty quotes":   {"2,2026-03-13T11:00:00Z, \n" + finished + "3,2026-03-13T13:00:00Z,\"\"\n", "2"},
		"an empty row is not a job": {",,\n" + finished + "2,2026-03-13T13:00:00Z,\n", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			past, err := read(header+tc.rows, FileOptions{})
			require.NoError(t, err)
			assert.Equal(t, History{
				Jobs:  []Job{{noon, 1500 * time.Millisecond}},
				Notes: []string{"Jobs with an empty duration_s are left out as unfinished: " + tc.count + "."},
			}, past)
		})
	}
}

func TestCSVFaultsNameTheirCause(t *testing.T) {
	const header, start = "start,duration_s\n", "2026-03-13T12:00:00Z"
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	for name, tc := range map[string]struct{ text, want string }{
		"an empty file":              {"", "neither a CSV header"},
		"a missing column":           {"start\n" + start, "neither a CSV header"},
		"a column twice":             {"start,duration_s,start\n", "two columns are named start"},
		"no rows":                    {header, "too little history"},
		"only unfinished jobs":       {header + start + ",", "no finished job was found"},
		"a duration with no start":   {header + start + ",\n,5", `line 3: start "" is not a date`},
		"a short row":                {"title\n" + header + start, "line 3: the header has 2 fields"},
		"an unquoted comma":          {header + start + ",1,5", "line 2: the header has 2 fields, and this row has 3"},
		"an open quote":              {header + start + `,"5`, `line 2: extraneous or missing " in quoted-field`},
		"not a number":               {header + start + ",5\n" + start + ",NaN", `line 3: duration_s "NaN" is not a number`},
		"a negative duration":        {header + start + ",-5", "not between 0 and 31 days"},
		"a huge duration":            {header + start + ",1e999", "not between 0 and 31 days"},
		"an ambiguous number":        {header + start + `,"2,581"`, "--csv-decimal"},
		"an ambiguous date":          {header + "01/02/2026 12:00,5", "--csv-dates"},
		"a date with no time":        {header + "2026-03-13,5", `line 2: start "2026-03-13" is not a date with a time`},
		"a count of days":            {header + "46094.5,5", "format the column as a date"},
		"an hour shown twice":        {header + "2026-10-25 02:30,5", "daylight saving"},
		"that hour settles no order": {header + "29/03/26 02:30,5", "--csv-dates"},
		"a year that is wrong":       {header + start + ",5\n1970-01-01T00:00:00Z,5", "limit of three years"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := read(tc.text, FileOptions{Zone: berlin})
			assert.ErrorContains(t, err, tc.want)
		})
	}
}

func TestTheLongestOfJobsThatStartTogetherGoesFirst(t *testing.T) {
	past, err := read("start,duration_s\n1773403200,1\n1773403200,60", FileOptions{})
	require.NoError(t, err)
	assert.Equal(t, []Job{{noon, time.Minute}, {noon, time.Second}}, past.Jobs)
}

func TestCSVSaysWhatItAssumes(t *testing.T) {
	past, err := read("start,duration_s\n2026-03-13 12:00,5", FileOptions{})
	require.NoError(t, err)
	require.Len(t, past.Notes, 2)
	assert.Contains(t, past.Notes[0], "are read as UTC")
	assert.Contains(t, past.Notes[1], "without seconds")
}

func TestTooManyJobsAreRefused(t *testing.T) {
	rows := strings.NewReader(strings.Repeat("1773403200,5\n", MaxJobs+1))
	_, err := Read(io.MultiReader(strings.NewReader("start,duration_s\n"), rows), FileOptions{Zone: time.UTC})
	assert.ErrorIs(t, err, errTooManyJobs)
}
