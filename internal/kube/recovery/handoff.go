package recovery

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
)

// HandOff passes records between the scans of a runner's present token and its previous one. A job's pod, its entry
// in the index and its record move to a new token at different times, so one scan may find a record that only the
// other can open. The zero value is closed. It is safe for concurrent use.
type HandOff struct {
	mu sync.Mutex
	// records is nil while the HandOff is closed.
	records sets.Set[store.Key]
}

// Open says that both scans run.
func (h *HandOff) Open() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.records = sets.New[store.Key]()
}

// Close says that the scan of the previous token has ended.
func (h *HandOff) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.records = nil
}

// offer has both scans visit the record. It reports whether there are two.
func (h *HandOff) offer(key store.Key) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.records != nil {
		h.records.Insert(key)
	}
	return h.records != nil
}

func (h *HandOff) offered() []store.Key {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.records.UnsortedList()
}
