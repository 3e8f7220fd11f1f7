package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/gitlabrunner/gitlab-runner/internal/plural"
	"github.com/gitlabrunner/gitlab-runner/internal/printable"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/usage"
)

// WriteText writes the first top rows, or all if top is 0, and then the totals.
func (r Report) WriteText(out io.Writer, top int) error {
	const minute = "2006-01-02 15:04"
	text := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	total := r.Total
	fmt.Fprintf(text, "%s from %s to %s UTC, with %.2f hours on nodes.\n", plural.Count(total.Jobs, "job"), r.From.Format(minute), r.To.Format(minute), total.Hours)
	if total.MemoryRequested > 0 {
		fmt.Fprintf(text, "Memory: %.2f GiB-hours requested, %s unused.\n", total.MemoryRequested, percent(total.MemoryUnused, total.MemoryRequested))
	}
	if total.CPURequested > 0 {
		fmt.Fprintf(text, "CPU: %.2f core-hours requested, %s unused.\n", total.CPURequested, percent(total.CPUUnused, total.CPURequested))
	}
	writeRows(text, r.Rows, cmp.Or(top, len(r.Rows)))
	writeCounts(text, "CAUSE", total.Causes, nil)
	writeCounts(text, "ROOM", total.Rooms, map[summary.Room]string{
		summary.RoomFree: "a node had room", summary.RoomPausePod: "the pool made the start warm", summary.RoomWaited: "for a node or a quota",
	})
	writeCounts(text, "CACHE", total.Caches, nil)
	fmt.Fprintf(text, "\nJobs whose node had to pull their image: %d (%s).\n", total.Pulls, percent(total.Pulls, total.Jobs))
	return text.Flush()
}

func writeRows(table io.Writer, rows []Row, top int) {
	shown := rows[:min(top, len(rows))]
	memory := func(bytes int64) string { return quantity(usage.Memory, bytes) }
	cpu := func(cores float64) string { return quantity(usage.CPU, millicores(cores)) }
	fmt.Fprintln(table, "\nPROJECT\tJOB\tRUNS\tWASTE\tMEMORY\tPEAK\tADVISED\tOOM\tCPU\tMEAN\tADVISED")
	for _, row := range shown {
		fmt.Fprintf(table, "%s\t%s\t%d\t%.2f\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n",
			printable.Cell(row.Project), printable.Cell(row.JobName), row.Jobs, row.Waste,
			memory(row.MemoryRequest), memory(row.MemoryPeak), memory(row.MemoryAdvised), row.Causes[spec.CauseOutOfMemory],
			cpu(row.CPURequest), cpu(row.CPUMean), cpu(row.CPUAdvised))
	}
	if len(shown) < len(rows) {
		fmt.Fprintf(table, "... and %s; --top 0 shows all.\n", plural.Count(len(rows)-len(shown), "more row"))
	}
	fmt.Fprintf(table, "\nWASTE is core-hours that were requested and not used, with %d GiB counted as a core.\n", gibPerCore)
	fmt.Fprintln(table, "Set the advice as KUBERNETES_MEMORY_REQUEST and KUBERNETES_CPU_REQUEST in the job's variables.")
	fmt.Fprintln(table, "It never lowers a request if no run passed, nor memory if a run was killed for it.")
	if slices.ContainsFunc(shown, func(row Row) bool { return row.Causes[spec.CauseOutOfMemory] > 0 }) {
		fmt.Fprintln(table, "OOM counts the runs that were killed for memory. The log of each says what to raise.")
	}
}

// writeCounts writes a table with the most frequent value first, unless there are no counts.
func writeCounts[V ~string](table io.Writer, title string, counts map[V]int, meanings map[V]string) {
	if len(counts) == 0 {
		return
	}
	total := 0
	for _, n := range counts {
		total += n
	}
	fmt.Fprintf(table, "\n%s\tJOBS\tSHARE\n", title)
	for _, value := range slices.SortedFunc(maps.Keys(counts), func(a, b V) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		line := fmt.Sprintf("%s\t%d\t%s\t%s", value, counts[value], percent(counts[value], total), meanings[value])
		fmt.Fprintln(table, strings.TrimSuffix(line, "\t"))
	}
}

func quantity(format func(int64) string, n int64) string {
	if n == 0 {
		return "-"
	}
	return format(n)
}

func percent[N int | float64](part, whole N) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
}
