package recovery

import (
	"slices"
	"sync"

	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// HandOff passes records from the scan of a runner's previous token to that of its present one. A pod keeps the
// label of the token that it was made under, so only the first scan may find a record that only the second can open.
// The zero value is ready, and is safe for concurrent use.
type HandOff struct {
	mu      sync.Mutex
	records []store.Key
}

// Clear ends the second scan's interest in the records.
func (h *HandOff) Clear() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.records = nil
}

func (h *HandOff) add(key store.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.records = append(h.records, key)
}

// keys returns none for a nil HandOff.
func (h *HandOff) keys() []store.Key {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.records)
}
