// Package jobpod holds the values that pass between a job and the handle on its pod, so that neither
// has to import the other.
package jobpod

import (
	"io"
	"time"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/services"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/summary"
	"github.com/gitlabrunner/gitlab-runner/internal/usage"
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
	// Kept says that the pod outlives its failed job.
	Kept bool `json:"kept,omitempty"`
	// Running is the patch that puts the running annotations on, and Resting the one that takes them off.
	Running map[string]*string `json:"running,omitempty"`
	Resting map[string]*string `json:"resting,omitempty"`
}

// Start is how a pod's start has gone. It is part of the job record's format, and what is not known is zero.
type Start struct {
	Node  string       `json:"node,omitempty"`
	Image string       `json:"image,omitempty"`
	Room  summary.Room `json:"room,omitempty"`
	// Pulled says whether the node had to pull Image, which is that of the build container.
	Pulled *bool     `json:"pulled,omitempty"`
	Ready  time.Time `json:"ready,omitzero"`
}

// Facts is what a handle has seen of its pod.
type Facts struct {
	Start

	// Sizes holds those of build, the helper and the services, by name. WholePod is zero unless the pod has its own.
	Sizes    map[string]usage.Size
	WholePod usage.Size
	// OutOfMemory names the containers that the kernel has killed.
	OutOfMemory []string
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

// ScriptsVolume is the name of the volume that is mounted at Layout.Shared.
const ScriptsVolume = "scripts"

// CredentialsName returns the name of the Secret that holds a pod's registry logins and hidden variables.
func CredentialsName(pod string) string { return pod + "-credentials" }
