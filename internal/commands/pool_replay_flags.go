package commands

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/history"
	"github.com/gitlabrunner/gitlab-runner/internal/replay"
)

// replayFlags are --replay and the flags that go with it.
type replayFlags struct {
	set *pflag.FlagSet

	source                 string
	json                   bool
	warm                   float64
	model                  replay.Model
	timezone, cpu, memory  string
	dateOrder, decimalMark string
	runnerID               int64
	days                   int
}

func newReplayFlags() *replayFlags {
	f := &replayFlags{set: pflag.NewFlagSet("replay", pflag.ContinueOnError)}
	f.set.StringVar(&f.source, "replay", "", "Play the past jobs in this `source`: a JSON log, a CSV file, - for standard input, or GitLab's address.")
	f.set.BoolVar(&f.json, "json", false, "Print the replay as JSON.")
	f.set.Float64Var(&f.warm, "warm", 0, "Print the cheapest policy that starts this `percent` of the replayed jobs warm.")
	f.set.DurationVar(&f.model.NodeBoot, "node-boot", 90*time.Second, "The `time` from a pod becoming unschedulable until a new node is ready.")
	f.set.DurationVar(&f.model.NodeLinger, "node-linger", 5*time.Minute, "The `time` that a node stays once no pod needs it.")
	f.set.IntVar(&f.model.JobsPerNode, "jobs-per-node", 1, "The `number` of jobs that fit on a node.")
	f.set.IntVar(&f.model.MinNodes, "min-nodes", 0, "The `number` of nodes that are never removed.")
	f.set.StringVar(&f.timezone, "timezone", "", "The time `zone` of schedules, and of CSV times that name none; else that of the runner's policies, or UTC.")
	f.set.StringVar(&f.cpu, "job-cpu", "", "The `quantity` of CPU that a job's pod requests; else as configured.")
	f.set.StringVar(&f.memory, "job-memory", "", "The `quantity` of memory that a job's pod requests; else as configured.")
	f.set.StringVar(&f.dateOrder, "csv-dates", "", "The `order` in ambiguous dates: dmy, mdy or ymd.")
	f.set.StringVar(&f.decimalMark, "csv-decimal", "", "The decimal `mark` in ambiguous numbers: point or comma.")
	f.set.Int64Var(&f.runnerID, "runner-id", 0, "The `ID` of the runner whose jobs GitLab is asked for, with the token in $"+history.TokenVariable+"; else the configured id.")
	f.set.IntVar(&f.days, "days", 42, "The `number` of days that GitLab is asked for.")
	return f
}

// check names every flag that is out of range, or that would have no effect.
func (f *replayFlags) check() error {
	var faults []error
	require := func(ok bool, flag, want string) {
		if !ok && f.set.Changed(flag) {
			faults = append(faults, fmt.Errorf("--%s %s", flag, want))
		}
	}
	if !f.set.Changed("replay") {
		f.set.VisitAll(func(flag *pflag.Flag) { require(false, flag.Name, "needs --replay") })
		return errors.Join(faults...)
	}
	require(f.source != "", "replay", "needs a file, - or GitLab's address")
	require(f.warm >= 1 && f.warm <= 100, "warm", "must be a percentage from 1 to 100, such as 90")
	require(f.model.NodeBoot >= time.Second && f.model.NodeBoot <= time.Hour, "node-boot", "must be from 1s to 1h")
	require(f.model.NodeLinger >= 0 && f.model.NodeLinger <= 24*time.Hour, "node-linger", "must be from 0s to 24h")
	require(f.model.JobsPerNode >= 1 && f.model.JobsPerNode <= 1000, "jobs-per-node", "must be from 1 to 1000")
	require(f.model.MinNodes >= 0 && f.model.MinNodes <= 10000, "min-nodes", "must be from 0 to 10000")
	require(slices.Contains([]string{"dmy", "mdy", "ymd"}, f.dateOrder), "csv-dates", "must be dmy, mdy or ymd")
	require(f.decimalMark == "point" || f.decimalMark == "comma", "csv-decimal", "must be point or comma")
	require(f.runnerID > 0, "runner-id", "must be positive")
	require(f.days >= 1 && f.days <= 1000, "days", "must be from 1 to 1000")
	for _, flag := range []string{"runner-id", "days"} {
		require(isAddress(f.source), flag, "applies only when --replay is GitLab's address")
	}
	for _, flag := range []string{"csv-dates", "csv-decimal"} {
		require(!isAddress(f.source), flag, "applies only when --replay is a CSV file")
	}
	return errors.Join(faults...)
}

func (f *replayFlags) options(runner *common.RunnerConfig) (replay.Options, error) {
	options := replay.Options{Model: f.model}
	zone := "UTC"
	if pool := runner.Kubernetes.Autoscaler; pool != nil {
		options.Present, options.MaxPausePods = pool.Policy, pool.MaxPausePods
	}
	for _, policy := range options.Present {
		if policy.Timezone != "" && policy.Timezone != "Local" {
			zone = policy.Timezone
		}
	}
	if f.timezone != "" {
		zone = f.timezone
	}
	var err error
	options.Zone, err = time.LoadLocation(zone)
	// In TOML to paste, "Local" would name the manager's zone and not this machine's.
	if err != nil || zone == "Local" {
		return options, fmt.Errorf(`--timezone: %q is not a time zone; try a name such as "UTC" or "Europe/Berlin"`, zone)
	}
	return options, nil
}

// requests returns the size of a job's pod, which is also that of a pause pod.
func (f *replayFlags) requests(runner *common.RunnerConfig) (corev1.ResourceList, error) {
	pod, err := podspec.Typical(runner)
	if err != nil {
		return nil, err
	}
	requests := corev1.ResourceList{}
	maps.Copy(requests, podspec.Requests(&pod.Spec))
	for name, text := range map[corev1.ResourceName]string{corev1.ResourceCPU: f.cpu, corev1.ResourceMemory: f.memory} {
		if text == "" {
			continue
		}
		quantity, err := resource.ParseQuantity(text)
		if err != nil || quantity.Sign() <= 0 {
			return nil, fmt.Errorf(`--job-%s: %q is not a positive quantity, such as "500m" of CPU or "4Gi" of memory`, name, text)
		}
		requests[name] = quantity
	}
	return requests, nil
}
