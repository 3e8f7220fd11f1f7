package common

import "time"

// KubernetesReaperConfig is [runners.kubernetes.reaper]: when pods that no job needs are deleted.
// The table's presence turns the reaper on.
type KubernetesReaperConfig struct {
	Interval      time.Duration `toml:"interval" check:"positive" help:"Time between sweeps."`
	PendingMaxAge time.Duration `toml:"pending_max_age" check:"positive" help:"Age at which a pod that never started is deleted and its job ended, even before poll_timeout."`
	IdleMaxAge    time.Duration `toml:"idle_max_age" check:"positive" help:"How long a pod stays once GitLab says that its job is over. Managers leave such a pod to the reaper."`
	BusyMaxAge    time.Duration `toml:"busy_max_age" check:"positive" help:"Time from a job's start after which it is presumed hung. A job keeps the value that held at its pickup."`
	DryRun        bool          `toml:"dry_run" help:"Log what would be deleted, and delete no pod and end no job."`
}

// GetInterval returns the time between sweeps.
func (r *KubernetesReaperConfig) GetInterval() time.Duration {
	return positiveOr(r.Interval, 5*time.Minute)
}

// GetPendingMaxAge returns the age at which a pod that never started is deleted.
func (r *KubernetesReaperConfig) GetPendingMaxAge() time.Duration {
	return positiveOr(r.PendingMaxAge, 24*time.Hour)
}

// GetIdleMaxAge returns how long the pod of a finished job stays.
func (r *KubernetesReaperConfig) GetIdleMaxAge() time.Duration {
	return positiveOr(r.IdleMaxAge, 10*time.Minute)
}

// GetBusyMaxAge returns how long a live job is protected, counted from its start.
func (r *KubernetesReaperConfig) GetBusyMaxAge() time.Duration {
	return positiveOr(r.BusyMaxAge, 48*time.Hour)
}
