// Package jobpod holds the values that pass between a job and the handle on its pod, so that neither
// has to import the other.
package jobpod

import (
	"io"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/services"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// Ref is all that a manager needs to find, drive and remove a pod. It is part of the job record's format.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID is empty until the pod is known to have been created. Only a pod with this UID is the job's.
	UID    string        `json:"uid,omitempty"`
	Layout driver.Layout `json:"layout"`
	// OwnNamespace says that the namespace is made for the job, and goes with it.
	OwnNamespace bool `json:"own_namespace,omitempty"`
	// Running is the patch that puts the running annotations on, and Resting the one that takes them off.
	Running map[string]*string `json:"running,omitempty"`
	Resting map[string]*string `json:"resting,omitempty"`
}

// Services describes the living containers that run beside build and the helper.
type Services struct {
	Checks []services.Check
	// Died is closed when a service that has a check dies.
	Died <-chan struct{}
	// Unchecked names the services that have no check, and Sidecars the containers that a patch or a webhook has added.
	Unchecked, Sidecars []string
}

// Remedy is what could get a job past the fault of its pod.
type Remedy int

// The remedies.
const (
	// NoRemedy is for a fault that a new pod would meet again.
	NoRemedy Remedy = iota
	// NewPod is for a pod that was lost.
	NewPod
	// NewName is for a pod that has the job's name for it, but is not known to be the job's.
	NewName
	// NextPullPolicy is for an image that could not be pulled, if the container has another policy to try.
	NextPullPolicy
)

// Fault is why a pod can run nothing more.
type Fault struct {
	Failure *spec.Failure
	Remedy  Remedy
	// Container names the container whose image could not be pulled, and PullPolicy its next policy.
	Container, PullPolicy string
}

func (f *Fault) Error() string { return f.Failure.Message }

func (f *Fault) Unwrap() error { return f.Failure }

// Log is the log that the job's author reads. It masks what it is given.
type Log interface {
	Infof(format string, args ...any)
	Warnf(format string, args ...any)
	// Container takes a container's own output, and puts prefix before each line.
	Container(prefix string) io.WriteCloser
}
