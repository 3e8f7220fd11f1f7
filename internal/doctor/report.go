package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Status is how a check came out.
type Status string

// A Fault stops jobs, or a whole feature such as the pool, the cache or takeover. A Warning leaves them working,
// though less well, or says that doctor cannot tell.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Fault   Status = "fault"
)

// Check is one line of a report.
type Check struct {
	Runner  string `json:"runner"`
	Name    string `json:"check"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	// Fix says what to do about a warning or a fault. Scripts rely on its JSON key.
	Fix string `json:"mend,omitempty"`
}

// Report lists checks, those of one runner together.
type Report []Check

// Healthy reports whether no check found a fault.
func (r Report) Healthy() bool {
	return !slices.ContainsFunc(r, func(c Check) bool { return c.Status == Fault })
}

// WriteJSON writes the report as one object.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		OK     bool   `json:"ok"`
		Checks Report `json:"checks"`
	}{r.Healthy(), r})
}

// WriteText writes a line for each check, and a count.
func (r Report) WriteText(w io.Writer) error {
	var text strings.Builder
	counts, runner := map[Status]int{}, ""
	for _, c := range r {
		if c.Runner != runner {
			runner = c.Runner
			fmt.Fprintf(&text, "Runner %s\n", runner)
		}
		line := c.Message
		if c.Fix != "" {
			line = strings.TrimSuffix(line, ".") + ". Fix: " + c.Fix
		}
		// A webhook's refusal may have several lines.
		fmt.Fprintf(&text, "  %-7s  %-14s  %s\n", c.Status, c.Name, strings.Join(strings.Fields(line), " "))
		counts[c.Status]++
	}
	fmt.Fprintf(&text, "Passed: %d. Warnings: %d. Faults: %d.\n", counts[OK], counts[Warning], counts[Fault])
	_, err := io.WriteString(w, text.String())
	return err
}
