package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func figure(name, format string, args ...any) {
	fmt.Printf("  %-46s %s\n", name, fmt.Sprintf(format, args...))
}

func besideFloor(name string, measured, floor time.Duration) {
	figure(name, "%.2f s = %.2f x floor", measured.Seconds(), measured.Seconds()/floor.Seconds())
}

func memory(name string, bytes int64) { figure(name, "%.1f MiB", float64(bytes)/(1<<20)) }

func cpu(name string, used time.Duration, per int) {
	figure(name, "%.0f ms", float64(used.Milliseconds())/float64(per))
}

// apiCalls prints the number of calls divided by per, and what they were.
func apiCalls(name string, calls []harness.APICall, per float64) {
	counts := map[string]float64{}
	for _, call := range calls {
		counts[call.String()]++
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		kinds = append(kinds, fmt.Sprintf("%s %.1f", kind, counts[kind]/per))
	}
	figure(name, "%.1f (%s)", float64(len(calls))/per, strings.Join(kinds, ", "))
}

func median(values []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
