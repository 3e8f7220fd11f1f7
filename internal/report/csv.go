package report

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"

	"github.com/gitlabrunner/gitlab-runner/internal/printable"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

type field struct{ column, value string }

// WriteCSV writes a header and all rows. The totals are the sums of the columns.
func (r Report) WriteCSV(out io.Writer) error {
	file := csv.NewWriter(out)
	write := func(row Row, part func(field) string) {
		var record []string
		for _, f := range fieldsOf(row) {
			record = append(record, part(f))
		}
		_ = file.Write(record) // Error reports it.
	}
	write(Row{}, func(f field) string { return f.column })
	for _, row := range r.Rows {
		write(row, func(f field) string { return f.value })
	}
	file.Flush()
	return file.Error()
}

func fieldsOf(row Row) []field {
	number := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
	ifKnown := func(n float64) string {
		if n == 0 {
			return ""
		}
		return number(n)
	}
	return slices.Concat([]field{
		{"project", printable.CSVField(row.Project)},
		{"job_name", printable.CSVField(row.JobName)},
		{"jobs", strconv.Itoa(row.Jobs)},
		{"hours", number(row.Hours)},
		{"waste_core_hours", number(row.Waste)},
		{"memory_request_bytes", ifKnown(float64(row.MemoryRequest))},
		{"memory_peak_bytes", ifKnown(float64(row.MemoryPeak))},
		{"advised_memory_request_bytes", ifKnown(float64(row.MemoryAdvised))},
		{"cpu_request_cores", ifKnown(row.CPURequest)},
		{"cpu_mean_cores", ifKnown(row.CPUMean)},
		{"advised_cpu_request_cores", ifKnown(row.CPUAdvised)},
		{"memory_requested_gib_hours", number(row.MemoryRequested)},
		{"memory_unused_gib_hours", number(row.MemoryUnused)},
		{"cpu_requested_core_hours", number(row.CPURequested)},
		{"cpu_unused_core_hours", number(row.CPUUnused)},
		{"image_pulls", strconv.Itoa(row.Pulls)},
	}, countFields("room_", row.Rooms, rooms), countFields("cache_", row.Caches, cacheResults), countFields("cause_", row.Causes, spec.Causes))
}

func countFields[V ~string](prefix string, counts map[V]int, known []V) (fields []field) {
	for _, value := range slices.Concat(known, []V{other}) {
		fields = append(fields, field{prefix + string(value), strconv.Itoa(counts[value])})
	}
	return fields
}
