// Package poolrecord reads and writes the annotations of a pool's Deployment, which say whose pool it is and
// whether it is in use. It makes no API call.
package poolrecord

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Annotations of a pool's Deployment.
const (
	// AnnotationHeartbeat is upstream's, so that either runner can tell whether the other's pool is in use.
	AnnotationHeartbeat = "runner.gitlab.com/pause-heartbeat"
	AnnotationRecord    = "runner.gitlab.com/pause-holder"
	// AnnotationShrinkRequest is set by a manager whose job has met a full quota. The holder clears it.
	AnnotationShrinkRequest = "runner.gitlab.com/pause-give-way"
)

// recordFormat changes only if older managers could no longer read a record. Of a pool in any other
// format only the heartbeat is read, as with upstream's pools.
const recordFormat = 1

// Record says who holds a pool, and what a successor should know.
type Record struct {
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
	Cooldown Cooldown `json:"cooldown,omitzero"`
}

// Cooldown is a sizing.Cooldown as the pool's record stores it.
type Cooldown struct {
	Size  int       `json:"size"`
	Until time.Time `json:"until"`
	// Schedule is the digest of the schedule that set Size. A changed schedule ends the cooldown.
	Schedule string `json:"schedule"`
}

// Read returns the zero Record unless d has one in our format.
func Read(d *appsv1.Deployment) Record {
	var r Record
	if err := json.Unmarshal([]byte(d.Annotations[AnnotationRecord]), &r); err != nil || !r.Known() {
		return Record{}
	}
	return r
}

// Known reports whether the record is in our format.
func (r Record) Known() bool { return r.Format == recordFormat }

// HolderOf identifies the manager that holds d. A manager holds several pools while it moves pods between them.
func HolderOf(d *appsv1.Deployment) string { return cmp.Or(Read(d).Holder, d.Name) }

// ShrinkRequested reports whether a manager has asked the holder of d to make way for a job.
func ShrinkRequested(d *appsv1.Deployment) bool {
	return metav1.HasAnnotation(d.ObjectMeta, AnnotationShrinkRequest)
}

// Annotate puts the record and a heartbeat on d, and clears any request to shrink.
func (r Record) Annotate(d *appsv1.Deployment, now time.Time) error {
	r.Format = recordFormat
	text, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("encoding the pool's record: %w", err)
	}
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, AnnotationRecord, string(text))
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, AnnotationHeartbeat, now.UTC().Format(time.RFC3339))
	delete(d.Annotations, AnnotationShrinkRequest)
	return nil
}

// HeartbeatAge is 0 if the heartbeat cannot be read.
func HeartbeatAge(d *appsv1.Deployment, now time.Time) time.Duration {
	beat, err := time.Parse(time.RFC3339, d.Annotations[AnnotationHeartbeat])
	if err != nil {
		return 0
	}
	return now.Sub(beat)
}

// Digest fingerprints values for a record. They must hold no pointers.
func Digest(values ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%v", values))
	return hex.EncodeToString(sum[:8])
}
