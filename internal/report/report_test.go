package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/jsonlog"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
)

const mebibyte = 1 << 20

type fields = map[string]any

// entry returns the log line of a job that held 4 GiB and 2 cores for an hour, and used 1 GiB and half a core.
func entry(id int64, changes fields) string {
	line := summary.Summary{
		Job: id, Project: 7, ProjectPath: "team/app", JobName: "test", Pipeline: 9, Cause: spec.CausePassed,
		Namespace: "ci", Pod: "runner-abcdefghi-project-7-concurrent-0-abcdefgh", Node: "ip-10-0-0-1.ec2.internal", Image: "golang:1.26",
		ReceivedAt: time.Date(2026, time.March, 2, 9, int(id), 0, 0, time.UTC), Queued: 1.5, Waiting: new(60.0), Startup: 62, Duration: 3660,
		Room: summary.RoomPausePod, Pulled: new(false), Cache: summary.CacheHit, CacheSave: summary.CacheSaved,
		MemoryRequest: 4 * gibibyte, MemoryPeak: gibibyte, CPURequest: 2, CPUSeconds: 1800, CPUMean: 0.5, CPUPeak: 1.9,
		HelperMemoryRequest: 64 * mebibyte, HelperMemoryPeak: 9 * mebibyte, HelperCPURequest: 0.1, HelperCPUSeconds: 1.2,
	}.Fields()
	line["msg"], line["level"], line["time"], line["runner"], line["runner_name"] = "Job succeeded", "info", "2026-03-02T10:01:00Z", "abcdefghi", "amd64"
	for key, value := range changes {
		line[key] = value
	}
	text, _ := json.Marshal(line)
	return string(text) + "\n"
}

func logOf(jobs ...fields) (log string) {
	for i, changes := range jobs {
		log += entry(int64(i+1), changes)
	}
	return log
}

func read(t *testing.T, logs ...string) Report {
	t.Helper()
	b := NewBuilder()
	for _, log := range logs {
		_, err := b.Read(strings.NewReader(log))
		require.NoError(t, err)
	}
	return b.Report()
}

func TestAdvice(t *testing.T) {
	const peak, request, limit, cause = "memory_peak_bytes", "memory_request_bytes", "memory_limit_bytes", "cause"
	for name, c := range map[string]struct {
		jobs   []fields
		memory int64 // in MiB
		cpu    float64
		waste  float64
	}{
		"a quarter more than was used":       {[]fields{nil}, 1280, 0.7, 2.25},
		"by the highest peak":                {[]fields{{peak: 2 * gibibyte}, nil}, 2560, 0.7, 4.25},
		"more than was asked for":            {[]fields{{peak: 8 * gibibyte, "cpu_mean_cores": 4, "cpu_seconds": 14400}}, 10240, 5, 0},
		"within the limits":                  {[]fields{{peak: 4 * gibibyte, limit: 4 * gibibyte, "cpu_limit_cores": 2, "cpu_mean_cores": 2, "cpu_seconds": 7200}}, 4096, 2, 0},
		"a long job weighs more":             {[]fields{{"duration_s": 10860, "cpu_mean_cores": 2, "cpu_seconds": 21600}, nil}, 1280, 2.1, 4.5},
		"never less after a kill":            {[]fields{{cause: "out_of_memory"}, nil, nil}, 4096, 0.7, 6},
		"nor less than a killed job had":     {[]fields{{cause: "out_of_memory", request: 6 * gibibyte, peak: nil}, nil}, 6144, 0.7, 3.75},
		"nor less than it has since":         {[]fields{{cause: "out_of_memory"}, {request: 9 * gibibyte}}, 9216, 0.7, 5},
		"never less if no job passed":        {[]fields{{cause: "script"}}, 4096, 2, 2.25},
		"nor if the one that did is unknown": {[]fields{{cause: "script"}, {peak: nil, "cpu_seconds": nil}}, 4096, 2, 2.25},
		"none without figures":               {[]fields{{peak: nil, "cpu_seconds": nil, "cpu_mean_cores": nil}}, 0, 0, 0},
		"none on the CPU of a few seconds":   {[]fields{{"duration_s": 63.6, "cpu_seconds": 1.8}}, 1280, 0, 0.00225},
		"an idle job":                        {[]fields{{"cpu_seconds": 0.36, "cpu_mean_cores": nil}}, 1280, 0.1, 2.7499},
		"a job that found no node":           {[]fields{nil, {cause: "no_room", "node": nil, request: int64(math.MaxInt64), peak: nil, "cpu_seconds": nil}}, 1280, 0.7, 2.25},
		"a forged peak":                      {[]fields{nil, {peak: int64(30 << 40)}}, 1280, 0.7, 3.75},
		"a peak that would overflow":         {[]fields{nil, {peak: int64(math.MaxInt64), limit: int64(math.MaxInt64)}}, 1280, 0.7, 3.75},
		"forged CPU":                         {[]fields{nil, {"cpu_seconds": 1e308}, {"cpu_mean_cores": 1000}}, 1280, 0.7, 3.75},
		"negative usage":                     {[]fields{nil, {"cpu_seconds": -1e9, peak: int64(-1 << 60)}}, 1280, 0.7, 2.25},
	} {
		t.Run(name, func(t *testing.T) {
			rows := read(t, logOf(c.jobs...)).Rows
			require.Len(t, rows, 1)
			got := rows[0]
			assert.Equal(t, []any{len(c.jobs), c.memory * mebibyte, c.cpu, c.waste}, []any{got.Jobs, got.MemoryAdvised, got.CPUAdvised, got.Waste})
		})
	}
}

func TestWhatIsCounted(t *testing.T) {
	first := entry(1, nil)
	for name, c := range map[string]struct {
		more    string
		jobs    int
		leftOut LeftOut
	}{
		"kubectl's prefixes":            {"[pod/runner-0/runner] 2026-03-02T10:01:00.123456789Z " + entry(2, nil), 2, LeftOut{}},
		"no end of line":                {strings.TrimSpace(entry(2, nil)), 2, LeftOut{}},
		"a file saved on Windows":       {"\ufeff" + strings.TrimSpace(entry(2, nil)) + "\r\n", 2, LeftOut{}},
		"other lines":                   {"panic: Job failed\n\n" + `{"msg":"Checking for jobs... received","job":2}` + "\n", 1, LeftOut{}},
		"a name like the message":       {entry(2, fields{"msg": "Pod ready", "job_name": "Job succeeded"}), 1, LeftOut{}},
		"overlapping logs":              {first + entry(2, nil), 2, LeftOut{Repeats: 1}},
		"the same ID at another GitLab": {entry(1, fields{"project": 8}), 2, LeftOut{}},
		"an earlier release":            {`{"msg":"Job succeeded","job":2,"duration_s":3}`, 1, LeftOut{WithoutSummary: 1}},
		"a line cut short":              {first[:len(first)-9] + "\n" + entry(2, nil), 2, LeftOut{Damaged: 1}},
		"a line that is too long":       {entry(2, fields{"msg": "Job failed: " + strings.Repeat("x", 2*jsonlog.MaxLine)}) + entry(3, nil), 2, LeftOut{Damaged: 1}},
		"an absurd duration":            {entry(2, fields{"duration_s": 1e300}), 1, LeftOut{Damaged: 1}},
		"a negative wait":               {entry(2, fields{"waiting_s": -1e300}), 1, LeftOut{Damaged: 1}},
		"an absurd request":             {entry(2, fields{"cpu_request_cores": 1e300}), 1, LeftOut{Damaged: 1}},
		"a number out of range":         {entry(2, fields{"memory_request_bytes": 1e30}), 1, LeftOut{Damaged: 1}},
		"a peak over the limit":         {entry(2, fields{"memory_limit_bytes": 4 * gibibyte, "memory_peak_bytes": 5 * gibibyte}), 2, LeftOut{Figures: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			got := read(t, first, c.more)
			assert.Equal(t, c.jobs, got.Total.Jobs)
			assert.Equal(t, c.leftOut.Damaged > 0, got.LeftOut.FirstDamage != "")
			got.LeftOut.FirstDamage = ""
			assert.Equal(t, c.leftOut, got.LeftOut)
			assert.Equal(t, c.leftOut == LeftOut{}, len(got.LeftOut.Notes()) == 0)
		})
	}
}

func TestAFailedReadIsAnError(t *testing.T) {
	broken := errors.New("broken")
	_, err := NewBuilder().Read(io.MultiReader(strings.NewReader(entry(1, nil)), iotest.ErrReader(broken)))
	assert.ErrorIs(t, err, broken)
}

func TestLimits(t *testing.T) {
	b := NewBuilder()
	b.maxJobs, b.maxGroups = 4, 2
	long := strings.Repeat("€", maxName)
	_, err := b.Read(strings.NewReader(logOf(nil, fields{"job_name": long}, fields{"job_name": "third"}, nil)))
	require.NoError(t, err)
	got := b.Report()
	require.Len(t, got.Rows, 2)
	assert.Equal(t, []any{4, 2, LeftOut{Ungrouped: 1}}, []any{got.Total.Jobs, got.Rows[0].Jobs, got.LeftOut})
	assert.Equal(t, strings.Repeat("€", maxName/3)+"…", got.Rows[1].JobName)

	_, err = b.Read(strings.NewReader(entry(5, nil)))
	assert.ErrorContains(t, err, "more than 4 jobs")
}

func TestNeitherOrderNorOverlapChangesTheRows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var lines []string
	for id := range int64(300) {
		lines = append(lines, entry(id+1, fields{
			"job_name": fmt.Sprint(random.IntN(9)), "cause": spec.Causes[random.IntN(5)],
			"memory_request_bytes": random.Int64N(8) * gibibyte, "memory_peak_bytes": random.Int64N(8) * gibibyte,
		}))
	}
	want := read(t, strings.Join(lines, ""))
	lines = append(lines, lines[100:200]...)
	random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	want.LeftOut.Repeats = 100
	assert.Equal(t, want, read(t, strings.Join(lines, "")))
}

var mixed = logOf(
	fields{"job_name": "=cmd()\x1b[2J", "project_path": nil, "cause": "out_of_memory", "room": "waited", "pulled": true, "cache": "miss"},
	nil, nil, fields{"job_name": "lint", "cause": "\x1b[2J", "memory_peak_bytes": nil, "cpu_seconds": nil},
)

func TestText(t *testing.T) {
	var out strings.Builder
	require.NoError(t, read(t, mixed).WriteText(&out, 2))
	assert.Equal(t, `4 jobs from 2026-03-02 09:01 to 2026-03-02 09:04 UTC, with 4.00 hours on nodes.
Memory: 12.00 GiB-hours requested, 50.0% unused.
CPU: 6.00 core-hours requested, 75.0% unused.

PROJECT   JOB              RUNS  WASTE  MEMORY  PEAK  ADVISED  OOM  CPU  MEAN  ADVISED
team/app  test             2     4.50   4Gi     1Gi   1280Mi   0    2    500m  700m
7         "=cmd()\x1b[2J"  1     1.50   4Gi     1Gi   4Gi      1    2    500m  2
... and 1 more row; --top 0 shows all.

WASTE is core-hours that were requested and not used, with 4 GiB counted as a core.
Set the advice as KUBERNETES_MEMORY_REQUEST and KUBERNETES_CPU_REQUEST in the job's variables.
It never lowers a request if no run passed, nor memory if a run was killed for it.
OOM counts the runs that were killed for memory. The log of each says what to raise.

CAUSE          JOBS  SHARE
passed         2     50.0%
other          1     25.0%
out_of_memory  1     25.0%

ROOM       JOBS  SHARE
pause_pod  3     75.0%  the pool made the start warm
waited     1     25.0%  for a node or a quota

CACHE  JOBS  SHARE
hit    3     75.0%
miss   1     25.0%

Jobs whose node had to pull their image: 1 (25.0%).
`, out.String())
}

func TestCSV(t *testing.T) {
	var out bytes.Buffer
	require.NoError(t, read(t, mixed).WriteCSV(&out))
	records, err := csv.NewReader(&out).ReadAll()
	require.NoError(t, err)
	columns := map[string][]string{}
	for _, record := range records[1:] {
		for i, name := range records[0] {
			columns[name] = append(columns[name], record[i])
		}
	}
	assert.Subset(t, columns, map[string][]string{
		"project":                      {"team/app", "'7", "team/app"},
		"job_name":                     {"test", `'"=cmd()\x1b[2J"`, "lint"},
		"waste_core_hours":             {"4.5", "1.5", "0"},
		"advised_memory_request_bytes": {"1342177280", "4294967296", ""},
		"advised_cpu_request_cores":    {"0.7", "2", ""},
		"room_pause_pod":               {"2", "0", "1"},
		"cause_out_of_memory":          {"0", "1", "0"},
		"cause_other":                  {"0", "0", "1"},
	})
}

// BenchmarkAMillionJobs reads a log that has two other lines for each summary, and as many groups as are allowed.
func BenchmarkAMillionJobs(b *testing.B) {
	const jobs = 1_000_000
	otherLine := `{"job":1,"level":"info","msg":"Checking for jobs... received","runner":"abcdefghi","time":"2026-03-02T09:00:00Z"}` + "\n"
	format := otherLine + otherLine + strings.Replace(entry(1, fields{"job_name": "test %d"}), `"job":1,`, `"job":%d,`, 1)
	for b.Loop() {
		log, writer := io.Pipe()
		go func() {
			var chunk []byte
			for id := 1; id <= jobs; id++ {
				chunk = fmt.Appendf(chunk, format, id, id%MaxGroups)
				if id%1000 == 0 {
					_, _ = writer.Write(chunk)
					chunk = chunk[:0]
				}
			}
			writer.Close()
		}()
		builder := NewBuilder()
		_, err := builder.Read(log)
		require.NoError(b, err)
		report := builder.Report()
		require.Equal(b, []int{jobs, MaxGroups}, []int{report.Total.Jobs, len(report.Rows)})

		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		b.ReportMetric(float64(memory.HeapAlloc)/mebibyte, "live-MiB")
		b.ReportMetric(float64(memory.Sys)/mebibyte, "peak-MiB")
		runtime.KeepAlive([]any{builder, report})
	}
}
