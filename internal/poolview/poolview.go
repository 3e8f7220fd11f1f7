// Package poolview draws a runner's pool of pause pods in the terminal.
package poolview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
)

const (
	days, hours = 7, 24
	gibibyte    = 1 << 30
	// liveTimeout keeps a cluster that is out of reach from holding up the drawing.
	liveTimeout = 5 * time.Second
)

// Week draws the pool's size for the seven days that begin with today, in the time zone of the
// runner's policies, as if it always had that many jobs.
func Week(runner *common.RunnerConfig, jobs int, now time.Time) (string, error) {
	config := runner.Kubernetes.Autoscaler
	if !config.Enabled() {
		return fmt.Sprintf("Runner %q has no pool: add a [[runners.kubernetes.autoscaler.policy]].\n", runner.Name), nil
	}
	deployment, err := autoscaler.Deployment(runner, "", now)
	if err != nil {
		return "", err
	}
	year, month, day := now.In(zone(config)).Date()
	start := time.Date(year, month, day, 0, 0, 0, 0, zone(config))
	sizes, err := autoscaler.Forecast(config, jobs, start, start.AddDate(0, 0, days))
	if err != nil {
		return "", err
	}

	var out strings.Builder
	fmt.Fprintf(&out, "Runner %q: most pause pods in each hour (%s), with %d jobs running\n\n", runner.Name, start.Location(), jobs)
	out.WriteString(grid(start, sizes) + "\n")
	out.WriteString(totals(sizes, deployment.Spec.Template.Spec.Containers[0].Resources.Requests))
	for _, warning := range autoscaler.Lint(runner) {
		fmt.Fprintf(&out, "Warning: %s\n", warning)
	}
	return out.String(), nil
}

// zone is that of the last policy that names one.
func zone(config *common.KubernetesAutoscalerConfig) *time.Location {
	for _, policy := range slices.Backward(config.Policy) {
		if location, err := time.LoadLocation(policy.Timezone); err == nil && policy.Timezone != "" {
			return location
		}
	}
	return time.Local
}

// grid has a row for each day. An hour that daylight saving skips is blank.
func grid(start time.Time, sizes []int) string {
	const dateLayout = "Mon Jan _2"
	var dates []string
	peaks := map[string]map[int]int{}
	for minute, size := range sizes {
		t := start.Add(time.Duration(minute) * time.Minute)
		date := t.Format(dateLayout)
		if peaks[date] == nil {
			dates, peaks[date] = append(dates, date), map[int]int{}
		}
		peaks[date][t.Hour()] = max(peaks[date][t.Hour()], size)
	}

	width := max(len(strconv.Itoa(slices.Max(sizes))), 2)
	row := func(title string, cell func(hour int) string) string {
		line := fmt.Sprintf("%-*s", len(dateLayout), title)
		for hour := range hours {
			line += fmt.Sprintf(" %*s", width, cell(hour))
		}
		return line + "\n"
	}
	text := row("", func(hour int) string { return fmt.Sprintf("%02d", hour) })
	for _, date := range dates {
		text += row(date, func(hour int) string {
			switch peak, exists := peaks[date][hour]; {
			case !exists:
				return ""
			case peak == 0:
				return "."
			default:
				return strconv.Itoa(peak)
			}
		})
	}
	return text
}

func totals(sizes []int, requests corev1.ResourceList) string {
	podMinutes := 0
	for _, size := range sizes {
		podMinutes += size
	}
	podHours := float64(podMinutes) / 60
	return fmt.Sprintf("Each pause pod holds %s CPU and %s of memory.\nThese %d days: %.1f pod-hours, %.1f CPU-hours, %.1f GiB-hours, for each manager.\n",
		requests.Cpu(), requests.Memory(), days,
		podHours, podHours*requests.Cpu().AsApproximateFloat64(), podHours*requests.Memory().AsApproximateFloat64()/gibibyte)
}

// Live describes the runner's pools as the cluster has them, or says why it cannot.
func Live(ctx context.Context, runner *common.RunnerConfig, now time.Time) string {
	ctx, cancel := context.WithTimeout(ctx, liveTimeout)
	defer cancel()
	var pools []autoscaler.Status
	client, err := cluster.Connect(&runner.Kubernetes)
	if err == nil {
		pools, err = autoscaler.Live(ctx, client, runner, now)
	}
	if err != nil {
		return fmt.Sprintf("Now: unknown (%v)\n", err)
	}
	return describe(pools, runner.Kubernetes.GetNamespace())
}

func describe(pools []autoscaler.Status, namespace string) string {
	var out strings.Builder
	for _, pool := range pools {
		keeper := "heartbeat"
		if pool.Released {
			keeper = "left for the next manager"
		}
		fmt.Fprintf(&out, "Now: %d of %d ready in %s/%s, %s %s ago\n",
			pool.Ready, pool.Wanted, namespace, pool.Name, keeper, pool.Silence.Round(time.Second))
		if pool.Refusal != "" {
			fmt.Fprintf(&out, "     %s\n", pool.Refusal)
		}
	}
	return cmp.Or(out.String(), fmt.Sprintf("Now: no pause pods in namespace %s\n", namespace))
}
