package usage

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/common"
)

const gibibyte = 1024 * mebibyte

func TestParse(t *testing.T) {
	limited := Size{CPULimit: 1000, MemoryLimit: gibibyte}
	for name, c := range map[string]struct {
		line string
		size Size
		want Usage
	}{
		"all figures":                     {"1000 2000000 900 500000 4000000  ", limited, Usage{1000, 2 * time.Second, 900, new(time.Second / 2), 4 * time.Second}},
		"never throttled":                 {"- - - 0 -", limited, Usage{Throttled: new(time.Duration(0))}},
		"no limit to throttle it":         {"- - - 0 -", Size{}, Usage{}},
		"a sandbox with few files":        {"1000 - - - 4000000", limited, Usage{MemoryPeak: 1000, Busy: 4 * time.Second}},
		"counted a little over the limit": {"1073745920 - - - -", limited, Usage{MemoryPeak: gibibyte}},
		"more than the limits allow":      {"9000000000 900000000 5000 - 900000000", limited, Usage{}},
		"more than any node has":          {"9223372036854775807 9223372036854775807 9223372036854775807 - -", Size{}, Usage{}},
		"negative or no number":           {"-5 1e3 NaN 0x10 $(id)", limited, Usage{}},
		"a mean over the limit":           {"- 50000000 - - 1000000", limited, Usage{CPU: 50 * time.Second}},
		"a peak below the mean":           {"- 2000000 10 - 4000000", limited, Usage{CPU: 2 * time.Second, CPUPeak: 500, Busy: 4 * time.Second}},
		"no line":                         {"", limited, Usage{}},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, Parse(c.line, c.size, time.Minute)) })
	}
}

func TestContainerString(t *testing.T) {
	for name, c := range map[string]struct {
		container Container
		want      string
	}{
		"nothing is known": {Container{Size: Size{MemoryRequest: gibibyte}}, ""},
		"a moment's work":  {Container{Usage: Usage{MemoryPeak: 5 * mebibyte, CPU: 40 * time.Millisecond}}, "memory 5Mi at peak (no request); CPU 0.04s (no request)"},
		"all is known": {
			Container{Size{500, 2000, gibibyte, 0}, Usage{150*mebibyte + 1, 3 * time.Second, 1000, new(time.Duration(0)), 10 * time.Second}},
			"memory 151Mi at peak (request 1Gi); CPU 3.00s, 300m on average, 1 at peak, throttled for 0.0s (request 500m, limit 2)",
		},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, c.container.String()) })
	}
}

func TestAdvise(t *testing.T) {
	peak := func(mib int64) Usage { return Usage{MemoryPeak: mib * mebibyte} }
	cores := func(n float64, busy time.Duration) Usage {
		return Usage{CPU: time.Duration(n * float64(busy)), Busy: busy}
	}
	throttled := cores(1, time.Minute)
	throttled.Throttled = new(20 * time.Second)
	for name, c := range map[string]struct {
		size   Size
		used   Usage
		ending Ending
		want   string
	}{
		"memory that fits":           {Size{MemoryRequest: gibibyte}, peak(600), Finished, ""},
		"much too much memory":       {Size{MemoryRequest: gibibyte}, peak(150), Finished, "memory_request=192Mi"},
		"too much, but little":       {Size{MemoryRequest: 256 * mebibyte}, peak(10), Finished, ""},
		"a failed job proves little": {Size{MemoryRequest: gibibyte}, peak(150), CutShort, ""},
		"too little memory":          {Size{MemoryRequest: gibibyte}, peak(2000), CutShort, "memory_request=2560Mi"},
		"never past the limit":       {Size{MemoryRequest: gibibyte, MemoryLimit: 2 * gibibyte}, peak(2000), Finished, "memory_request=2Gi"},
		"no request, a small job":    {Size{}, peak(100), Finished, ""},
		"no request, a large job":    {Size{}, peak(800), Finished, "memory_request=1Gi"},
		"no figures":                 {Size{CPURequest: 8000, MemoryRequest: 8 * gibibyte}, Usage{Busy: time.Hour}, Finished, ""},
		"killed at its limit":        {Size{MemoryLimit: gibibyte}, Usage{}, OutOfMemory, "memory_limit=2Gi"},
		"killed by its node":         {Size{MemoryRequest: gibibyte}, peak(4096), OutOfMemory, "memory_request=5Gi"},
		"much too much CPU":          {Size{CPURequest: 4000}, cores(0.5, time.Minute), Finished, "cpu_request=700m"},
		"too short to tell":          {Size{CPURequest: 4000}, cores(0.5, 5*time.Second), Finished, ""},
		"too little CPU":             {Size{CPURequest: 500}, cores(4, time.Minute), Finished, "cpu_request=5"},
		"held back by its limit":     {Size{CPURequest: 1000, CPULimit: 1000}, throttled, Finished, "cpu_limit=2"},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			for _, change := range Advise("", Container{c.size, c.used}, c.ending) {
				got += change.Key + "=" + change.Value
			}
			assert.Equal(t, c.want, got)
		})
	}
}

func TestExplainGivesAVariableOnlyIfTheRunnerTakesIt(t *testing.T) {
	k := &common.KubernetesConfig{MemoryRequestOverwriteMaxAllowed: "1Gi", HelperMemoryLimitOverwriteMaxAllowed: "1Gi"}
	lines := Explain([]Change{{"memory_request", "1Gi", "a"}, {"helper_memory_limit", "2Gi", "b"}, {"cpu_request", "1", "c"}}, k)
	assert.Len(t, lines, 5)
	assert.Equal(t, `  KUBERNETES_MEMORY_REQUEST: "1Gi"  # a`, lines[1])
	assert.Equal(t, []string{`  helper_memory_limit = "2Gi"  # b`, `  cpu_request = "1"  # c`}, lines[3:])
	assert.Empty(t, Explain(nil, k))
}
