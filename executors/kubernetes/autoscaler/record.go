package autoscaler

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/managerpod"
)

// Annotations of a pool's Deployment.
const (
	// annotationHeartbeat is upstream's, so that either runner can tell whether the other's pool is in use.
	annotationHeartbeat = "runner.gitlab.com/pause-heartbeat"
	annotationRecord    = "runner.gitlab.com/pause-holder"
	// annotationShrinkRequest is set by another manager whose job has met a full quota. The holder clears it.
	annotationShrinkRequest = "runner.gitlab.com/pause-give-way"
)

// recordFormat changes when a record can no longer be read by the rules below. A pool with any
// other format is judged by its heartbeat alone, as upstream's are.
const recordFormat = 1

// record says who keeps a pool, and what a successor should know.
type record struct {
	Format int `json:"format"`
	// Holder is random for each run, since system IDs can repeat.
	Holder string `json:"holder"`
	// Released is set once the holder has left the pool for a successor.
	Released bool `json:"released,omitempty"`
	// Runner outlasts the rotation of a token. It is empty where the config has no runner ID.
	Runner string `json:"runner,omitempty"`
	// WorkloadKey outlasts a new registration, which a legacy token brings with each pod. It is empty
	// where the holder's workload is not known.
	WorkloadKey string `json:"lineage,omitempty"`
	// Pod is the holder's own pod, if it runs in one.
	Pod      string   `json:"pod,omitempty"`
	Cooldown cooldown `json:"cooldown,omitzero"`
}

// readRecord returns the zero record unless d has one in our format.
func readRecord(d *appsv1.Deployment) record {
	var r record
	if json.Unmarshal([]byte(d.Annotations[annotationRecord]), &r) != nil || r.Format != recordFormat {
		return record{}
	}
	return r
}

func (r record) known() bool { return r.Format == recordFormat }

// holderOf tells managers apart. One has several pools while it moves room between them.
func holderOf(d *appsv1.Deployment) string {
	return cmp.Or(readRecord(d).Holder, d.Name)
}

// stamp writes the record and a heartbeat to d.
func (r record) stamp(d *appsv1.Deployment, now time.Time) error {
	r.Format = recordFormat
	text, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("encoding the pool's record: %w", err)
	}
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, annotationRecord, string(text))
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, annotationHeartbeat, now.UTC().Format(time.RFC3339))
	delete(d.Annotations, annotationShrinkRequest)
	return nil
}

// heartbeatAge is 0 where the heartbeat cannot be read.
func heartbeatAge(d *appsv1.Deployment, now time.Time) time.Duration {
	beat, err := time.Parse(time.RFC3339, d.Annotations[annotationHeartbeat])
	if err != nil {
		return 0
	}
	return now.Sub(beat)
}

func runnerKey(runner *common.RunnerConfig) string {
	if runner.ID == 0 {
		return ""
	}
	return digest(strings.TrimRight(runner.URL, "/"), runner.ID)
}

// workloadKey names a runner by the workload that runs it and by its name.
func workloadKey(runner *common.RunnerConfig, workload *managerpod.Workload, pod string) string {
	if workload == nil {
		return ""
	}
	name := runner.Name
	if name == pod {
		// register's default is the host name, which does not outlast the pod.
		name = ""
	}
	return digest(workload.Reference.UID, strings.TrimRight(runner.URL, "/"), name)
}

// digest fingerprints values that hold no pointers.
func digest(values ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%v", values))
	return hex.EncodeToString(sum[:8])
}
