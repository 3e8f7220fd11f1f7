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
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

// Annotations of a pool's Deployment.
const (
	// annotationHeartbeat is upstream's, so that either runner can tell whether the other's pool is in use.
	annotationHeartbeat = "runner.gitlab.com/pause-heartbeat"
	annotationRecord    = "runner.gitlab.com/pause-holder"
	// annotationShrinkRequest is set by a manager whose job has met a full quota. The holder clears it.
	annotationShrinkRequest = "runner.gitlab.com/pause-give-way"
)

// recordFormat changes only if older managers could no longer read a record. Of a pool in any other
// format only the heartbeat is read, as with upstream's pools.
const recordFormat = 1

// record says who holds a pool, and what a successor should know.
type record struct {
	Format int `json:"format"`
	// Holder is random for each run, since system IDs can repeat.
	Holder string `json:"holder"`
	// Released is set once the holder has left the pool for a successor.
	Released bool `json:"released,omitempty"`
	// Runner stays the same when the token rotates. It is empty if the config has no runner ID.
	Runner string `json:"runner,omitempty"`
	// WorkloadKey stays the same when each new pod registers anew, as with a legacy token. It is empty
	// if the holder's workload is not known.
	WorkloadKey string `json:"lineage,omitempty"`
	// Pod is the holder's own pod, if it runs in one.
	Pod      string   `json:"pod,omitempty"`
	Cooldown cooldown `json:"cooldown,omitzero"`
}

// readRecord returns the zero record unless d has one in our format.
func readRecord(d *appsv1.Deployment) record {
	var r record
	if err := json.Unmarshal([]byte(d.Annotations[annotationRecord]), &r); err != nil || !r.known() {
		return record{}
	}
	return r
}

func (r record) known() bool { return r.Format == recordFormat }

// holderOf identifies the manager that holds d. A manager holds several pools while it moves pods between them.
func holderOf(d *appsv1.Deployment) string { return cmp.Or(readRecord(d).Holder, d.Name) }

func shrinkRequested(d *appsv1.Deployment) bool {
	return metav1.HasAnnotation(d.ObjectMeta, annotationShrinkRequest)
}

// writeTo puts the record and a heartbeat on d, and clears any request to shrink.
func (r record) writeTo(d *appsv1.Deployment, now time.Time) error {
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

// heartbeatAge is 0 if the heartbeat cannot be read.
func heartbeatAge(d *appsv1.Deployment, now time.Time) time.Duration {
	beat, err := time.Parse(time.RFC3339, d.Annotations[annotationHeartbeat])
	if err != nil {
		return 0
	}
	return now.Sub(beat)
}

// identity is what a manager recognises its runner's pools by.
type identity struct {
	// name is that of the manager's own Deployment.
	name, shortToken string
	record           record
}

func newIdentity(runner *common.RunnerConfig, systemID string) identity {
	me := identity{name: deploymentName(runner, systemID), shortToken: podspec.LabelValue(runner.ShortToken())}
	if runner.ID != 0 {
		me.record.Runner = digest(strings.TrimRight(runner.URL, "/"), runner.ID)
	}
	return me
}

// sameRegistration reports whether d is a pool of this registered runner, under this token or an earlier one.
func (me identity) sameRegistration(d *appsv1.Deployment) bool {
	return d.Labels[labelShortToken] == me.shortToken || me.record.Runner != "" && readRecord(d).Runner == me.record.Runner
}

// IsPoolOf reports whether any manager of runner has made the pool d.
func IsPoolOf(runner *common.RunnerConfig, d *appsv1.Deployment) bool {
	return newIdentity(runner, "").sameRegistration(d)
}

// workloadKey names a runner by the installation that runs it and by its name.
func workloadKey(runner *common.RunnerConfig, installation, pod string) string {
	if installation == "" {
		return ""
	}
	name := runner.Name
	if name == pod {
		// By default register names a runner after its host, and that name changes with each pod.
		name = ""
	}
	return digest(installation, strings.TrimRight(runner.URL, "/"), name)
}

// digest fingerprints values that hold no pointers.
func digest(values ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%v", values))
	return hex.EncodeToString(sum[:8])
}
