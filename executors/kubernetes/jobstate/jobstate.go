// Package jobstate is what the cluster holds about a job, so that another manager can take it over.
//
// It lives in a Secret that the job's pod owns and names. In format 1 the Secret has three keys:
// "format"; "owner", an Owner as JSON; and "job", a State as gzipped JSON, sealed with AES-256-GCM
// under a key that is derived from the runner's token, and bound to the Secret's namespace and name.
package jobstate

import (
	"bytes"
	"compress/gzip"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	format = "1"

	annotationSecret  = "runner.gitlab.com/state"
	annotationCreator = "runner.gitlab.com/created-by"

	// maxSealed leaves room in a Secret's 1 MiB for the other keys.
	maxSealed = corev1.MaxSecretSize - 4<<10
	maxOpened = 128 << 20
)

// ErrTooLarge means that the job does not fit in a Secret.
var ErrTooLarge = errors.New("it is larger than the 1 MiB that a Secret holds")

// State is all that a successor needs beside its own config. It does not change while a pod lasts.
type State struct {
	Assignment spec.Assignment `json:"assignment"`
	BuildsDir  string          `json:"builds_dir"`
	Layout     driver.Layout   `json:"layout"`

	// Attempt counts the job's earlier pods, and Losses those of them that were lost.
	Attempt      int            `json:"attempt"`
	Losses       int            `json:"losses"`
	PullAttempts map[string]int `json:"pull_attempts,omitempty"`
	WaitUntil    time.Time      `json:"wait_until"`

	// Running holds the annotations of a running job, and Resting what their keys are otherwise.
	Running map[string]*string `json:"running,omitempty"`
	Resting map[string]*string `json:"resting,omitempty"`
}

// Owner is the manager that drives a job.
type Owner struct {
	SystemID string `json:"system_id"`
	// Instance differs between any two runs of a manager.
	Instance string `json:"instance"`
	// Epoch rises with each takeover.
	Epoch int `json:"epoch"`
	// Heartbeat is renewed only while the pod waits. After that the pod's driver hears it.
	Heartbeat time.Time `json:"heartbeat"`
}

// Mark has a pod that is about to be created name its Secret and its first owner's instance.
func Mark(pod *corev1.Pod, instance string) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationSecret, SecretFor(pod.Name))
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationCreator, instance)
}

// SecretFor returns the name that Mark gives the Secret of a pod.
func SecretFor(pod string) string { return pod + "-state" }

// SecretName returns the name of the pod's Secret, or "" for a pod that this runner did not make. The
// Secret is missing if the job was too large or could not be saved.
func SecretName(pod *corev1.Pod) string { return pod.Annotations[annotationSecret] }

// Creator returns the instance that made the pod.
func Creator(pod *corev1.Pod) string { return pod.Annotations[annotationCreator] }

// NewSecret returns the Secret for a pod that has been marked. The pod owns it, if it has been created.
func NewSecret(pod *corev1.Pod, state *State, owner Owner, runnerToken string) (*corev1.Secret, error) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: SecretName(pod), Namespace: pod.Namespace},
		Data:       map[string][]byte{"format": []byte(format)},
	}
	if pod.UID != "" {
		secret.OwnerReferences = OwnedBy(pod)
	}
	SetOwner(secret, owner)
	return secret, Seal(secret, state, runnerToken)
}

// OwnedBy has the cluster remove an object when it removes the pod.
func OwnedBy(pod *corev1.Pod) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}}
}

// SetOwner writes the owner into the Secret.
func SetOwner(secret *corev1.Secret, owner Owner) {
	secret.Data["owner"], _ = json.Marshal(owner) // an Owner always encodes
}

// OwnerOf reads the owner from the Secret.
func OwnerOf(secret *corev1.Secret) (Owner, error) {
	var owner Owner
	if err := checkFormat(secret); err != nil {
		return owner, err
	}
	if err := json.Unmarshal(secret.Data["owner"], &owner); err != nil {
		return owner, fmt.Errorf("reading the owner in Secret %s: %w", secret.Name, err)
	}
	return owner, nil
}

// Seal writes the state into the Secret.
func Seal(secret *corev1.Secret, state *State, runnerToken string) error {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(compressor).Encode(state), compressor.Close())
	if err != nil {
		return fmt.Errorf("encoding the job: %w", err)
	}
	if packed.Len() > maxSealed {
		return ErrTooLarge
	}
	box, err := newBox(runnerToken)
	if err != nil {
		return err
	}
	secret.Data["job"] = box.Seal(nil, nil, packed.Bytes(), address(secret))
	return nil
}

// Open reads the state from the Secret.
func Open(secret *corev1.Secret, runnerToken string) (*State, error) {
	if err := checkFormat(secret); err != nil {
		return nil, err
	}
	box, err := newBox(runnerToken)
	if err != nil {
		return nil, err
	}
	packed, err := box.Open(nil, nil, secret.Data["job"], address(secret))
	if err != nil {
		return nil, fmt.Errorf("the job in Secret %s is sealed with another runner token, or damaged", secret.Name)
	}
	state := new(State)
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(text, maxOpened)).Decode(state)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the job in Secret %s: %w", secret.Name, err)
	}
	return state, nil
}

func checkFormat(secret *corev1.Secret) error {
	if found := string(secret.Data["format"]); found != format {
		return fmt.Errorf("the job in Secret %s has format %.10q, and this runner reads format %s", secret.Name, found, format)
	}
	return nil
}

func address(secret *corev1.Secret) []byte { return []byte(secret.Namespace + "/" + secret.Name) }

func newBox(runnerToken string) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, []byte(runnerToken), nil, "gitlab-runner job state", 32)
	if err != nil {
		return nil, fmt.Errorf("deriving the job state's key: %w", err)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, fmt.Errorf("preparing the job state's cipher: %w", err)
	}
	return cipher.NewGCMWithRandomNonce(block)
}
