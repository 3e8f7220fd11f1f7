package store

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
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// A record is a Secret with these keys. The assignment is gzipped JSON, sealed with AES-256-GCM under a
// key that is derived from the runner's token, and bound to the Secret's namespace and name.
const (
	keyFormat     = "format"
	keyAssignment = "job"
	keyState      = "state" // a job.State as JSON
	keyOwner      = "owner" // an owner as JSON

	format = "2"

	// stateRoom is what a record's size leaves for its state to grow by.
	stateRoom = 64 << 10
	maxOpened = 128 << 20
)

var (
	errTooLarge = errors.New("it is larger than the 1 MiB that a Secret holds")
	// ErrUnreadable marks a record that this manager will never be able to open.
	ErrUnreadable = errors.New("the job's record cannot be read")
)

// Key is the namespace and name of a record's Secret.
type Key = types.NamespacedName

// Record is a job's record as it was read.
type Record struct {
	Key        Key
	Assignment spec.Assignment
	State      job.State

	owner  owner
	secret *corev1.Secret
}

// owner is the manager that has a job.
type owner struct {
	SystemID string `json:"system_id"`
	// Instance differs between any two Stores.
	Instance string `json:"instance"`
	Process  string `json:"process,omitempty"`
	// Epoch rises with each takeover. Version also rises each time that the owner renews its claim here.
	Epoch   int   `json:"epoch"`
	Version int64 `json:"version"`
	// Created is the first manager's time at the Secret's creation, which ties its clock to the server's.
	Created time.Time `json:"created,omitzero"`
}

func decode(secret *corev1.Secret, runnerToken string) (*Record, error) {
	r := &Record{Key: keyOf(secret), secret: secret}
	var err error
	switch found := string(secret.Data[keyFormat]); found {
	case format:
		err = errors.Join(
			json.Unmarshal(secret.Data[keyOwner], &r.owner),
			json.Unmarshal(secret.Data[keyState], &r.State),
			open(secret, runnerToken, &r.Assignment),
		)
	case legacyFormat:
		err = r.decodeLegacy(runnerToken)
	default:
		err = fmt.Errorf("it has format %.10q, and this runner reads formats %s and %s", found, legacyFormat, format)
	}
	if err == nil && r.Assignment.Payload == nil {
		err = errors.New("it holds no job")
	}
	if err != nil {
		return nil, fmt.Errorf("%w in Secret %s: %w", ErrUnreadable, r.Key, err)
	}
	return r, nil
}

func keyOf(secret *corev1.Secret) Key { return Key{Namespace: secret.Namespace, Name: secret.Name} }

func encode(value any) []byte {
	text, _ := json.Marshal(value) // Plain data always encodes.
	return text
}

// compressors are pooled because each takes about a megabyte.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func seal(secret *corev1.Secret, runnerToken string, a spec.Assignment) error {
	var packed bytes.Buffer
	compressor := compressors.Get().(*gzip.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&packed)
	box, err := newBox(runnerToken)
	if err := errors.Join(err, json.NewEncoder(compressor).Encode(a), compressor.Close()); err != nil {
		return fmt.Errorf("sealing the job: %w", err)
	}
	secret.Data[keyAssignment] = box.Seal(nil, nil, packed.Bytes(), []byte(keyOf(secret).String()))
	return nil
}

func open(secret *corev1.Secret, runnerToken string, a *spec.Assignment) error {
	box, err := newBox(runnerToken)
	if err != nil {
		return err
	}
	packed, err := box.Open(nil, nil, secret.Data[keyAssignment], []byte(keyOf(secret).String()))
	if err != nil {
		return errors.New("it is sealed with another runner token, or damaged")
	}
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(text, maxOpened)).Decode(a)
}

func newBox(runnerToken string) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, []byte(runnerToken), nil, "gitlab-runner job record", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
