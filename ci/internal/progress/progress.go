// Package progress tells the user about steps that take a while.
package progress

import (
	"fmt"
	"os"
	"time"
)

const reminderInterval = 30 * time.Second

// Step announces work on standard error, runs it, and says so again for as long as it lasts.
func Step(what string, work func() error) error {
	started := time.Now()
	fmt.Fprintf(os.Stderr, "==> %s\n", what)
	done := make(chan error, 1)
	go func() { done <- work() }()

	reminder := time.NewTicker(reminderInterval)
	defer reminder.Stop()
	for {
		select {
		case <-reminder.C:
			fmt.Fprintf(os.Stderr, "    still at it after %s\n", time.Since(started).Round(time.Second))
		case err := <-done:
			if err != nil {
				return fmt.Errorf("%s: %w", what, err)
			}
			return nil
		}
	}
}
