package poolview

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/history"
	"github.com/gitlabrunner/gitlab-runner/internal/replay"
)

const (
	timeLayout     = "2006-01-02 15:04"
	removePolicies = "To run with no pool, remove the runner's policies: its [runners.kubernetes.autoscaler] section, with every policy in it."
)

// Report is all that a replay found.
type Report struct {
	Jobs    []history.Job
	Options replay.Options
	// Requests is the size of one job's pod. What it lacks is left out of the report.
	Requests corev1.ResourceList
	Notes    []string
	Results  []replay.Result
	// Recommendation is nil unless a share of warm starts was asked for.
	Recommendation *replay.Recommendation
}

func (r Report) cpus() float64      { return r.Requests.Cpu().AsApproximateFloat64() }
func (r Report) gibibytes() float64 { return r.Requests.Memory().AsApproximateFloat64() / gibibyte }

// Text returns the report for a terminal. If it recommends policies, it ends with their TOML.
func (r Report) Text() string {
	model, zone := r.Options.Model, r.Options.Zone
	var out strings.Builder
	fmt.Fprintf(&out, "Jobs: %d, from %s to %s (%s), busy for %s pod-hours\n", len(r.Jobs),
		r.Jobs[0].Start.In(zone).Format(timeLayout), r.Jobs[len(r.Jobs)-1].Start.In(zone).Format(timeLayout), zone, amount(r.Results[0].Score.BusyHours))
	fmt.Fprintf(&out, "Model: --node-boot %s --node-linger %s --jobs-per-node %d --min-nodes %d\n",
		replay.FormatDuration(model.NodeBoot), replay.FormatDuration(model.NodeLinger), model.JobsPerNode, model.MinNodes)
	for _, note := range r.Notes {
		fmt.Fprintf(&out, "Note: %s\n", note)
	}
	out.WriteString("\n" + r.table() + "\n" + plot(r.Results))
	if r.Recommendation != nil {
		out.WriteString("\n" + r.describeRecommendation() + "\n")
		toml := recommendedTOML(r.Recommendation)
		if toml != "" {
			out.WriteString("Use this in place of the runner's policies:\n\n" + toml)
		}
	}
	return out.String()
}

// label is the letter that marks a result in the table and the plot.
func label(i int) rune { return 'a' + rune(i) }

func (r Report) table() string {
	width := 0
	for _, result := range r.Results {
		width = max(width, len(result.Candidate.Name))
	}
	const row = "%c  %-*s %6s %5s %5s %8s %8s %8s\n"
	text := fmt.Sprintf("%*s %11s %26s\n", 3+width+7, "", "Wait", "Idle hours")
	text += fmt.Sprintf(row, ' ', width, "Policy", "Warm", "mean", "p95", "pod", "CPU", "GiB")
	for i, result := range r.Results {
		score := result.Score
		idle := func(perPod float64) string {
			if perPod == 0 {
				return "-"
			}
			return amount(score.IdleHours * perPod)
		}
		text += fmt.Sprintf(row, label(i), width, result.Candidate.Name, percent(score),
			seconds(score.MeanWait), seconds(score.P95Wait), idle(1), idle(r.cpus()), idle(r.gibibytes()))
	}
	return text
}

// describeRecommendation returns the outcome, and what the reader must know before acting on it.
func (r Report) describeRecommendation() string {
	found := r.Recommendation
	text := r.describeOutcome()
	if found.Caveat != "" {
		text += "\n" + found.Caveat + " Treat the result as a first guess."
	}
	if isUsable(found) && len(found.Candidate.Policies) == 0 && len(r.Options.Present) > 0 {
		text += "\n" + removePolicies
	}
	return text
}

// describeOutcome says in sentences how the search ended.
func (r Report) describeOutcome() string {
	found := r.Recommendation
	split := found.Split.In(r.Options.Zone).Format(timeLayout)
	part := func(title string, score replay.Score) string {
		return fmt.Sprintf("  %s %s: %s of %d jobs warm, mean wait %s, %s idle pod-hours\n",
			title, split, percent(score), score.Jobs, seconds(score.MeanWait), amount(score.IdleHours))
	}
	scores := found.Candidate.Name + "\n" + part("Chosen on the jobs before", found.Earlier) + part("Scored on the jobs after ", found.Later)
	cheapest := fmt.Sprintf("The cheapest policy tried that starts %g%% of jobs warm: %s", found.Percent, scores)
	switch found.Outcome {
	case replay.TooLittleHistory:
		return fmt.Sprintf("There is too little history to choose a policy. Each half of it needs %d jobs; the earlier has %d, and the later %d.",
			replay.MinJobsPerPart, found.Earlier.Jobs, found.Later.Jobs)
	case replay.Unreachable:
		return fmt.Sprintf("No policy tried starts %g%% of jobs warm within max_pause_pods = %d. The closest: %sRaise max_pause_pods, or ask for less.",
			found.Percent, r.Options.MaxPausePods, scores)
	case replay.FallsShort:
		return cheapest + fmt.Sprintf("It falls short of %g%% on the later jobs. Ask for a higher share to leave a margin.", found.Percent)
	}
	return cheapest + fmt.Sprintf("It reaches %g%% on the later jobs too.", found.Percent)
}

// isUsable reports whether the search ended with a candidate to recommend.
func isUsable(found *replay.Recommendation) bool {
	return found.Outcome == replay.Reached || found.Outcome == replay.FallsShort
}

func recommendedTOML(found *replay.Recommendation) string {
	if !isUsable(found) {
		return ""
	}
	return policiesTOML(found.Candidate.Policies)
}

// policiesTOML writes policies as config.toml has them, without the keys that are at their defaults.
func policiesTOML(policies []common.AutoscalerPolicyConfig) string {
	var out strings.Builder
	set := func(given bool, key string, value any) {
		if given {
			fmt.Fprintf(&out, "  %s = %v\n", key, value)
		}
	}
	for _, policy := range policies {
		var periods []string
		for _, period := range policy.Periods {
			periods = append(periods, strconv.Quote(period))
		}
		out.WriteString("[[runners.kubernetes.autoscaler.policy]]\n")
		set(len(periods) > 0, "periods", "["+strings.Join(periods, ", ")+"]")
		set(policy.Timezone != "", "timezone", strconv.Quote(policy.Timezone))
		set(policy.IdleCount > 0, "idle_count", policy.IdleCount)
		set(policy.ScaleFactor > 0, "scale_factor", tomlFloat(policy.ScaleFactor))
		set(policy.ScaleFactorLimit > 0, "scale_factor_limit", policy.ScaleFactorLimit)
		set(policy.IdleTime > 0, "idle_time", strconv.Quote(replay.FormatDuration(policy.IdleTime)))
		set(policy.PreemptiveMode, "preemptive_mode", true)
	}
	return out.String()
}

func tomlFloat(value float64) string {
	text := strconv.FormatFloat(value, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// percent rounds down, so that a share which misses a target never looks as if it met it.
func percent(score replay.Score) string {
	tenths := 1000 * score.Warm / max(score.Jobs, 1)
	return fmt.Sprintf("%d.%d%%", tenths/10, tenths%10)
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.0fs", d.Seconds()) }

func amount(hours float64) string {
	if hours < 100 {
		return fmt.Sprintf("%.1f", hours)
	}
	return fmt.Sprintf("%.0f", math.Round(hours))
}
