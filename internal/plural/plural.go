// Package plural words counts for messages.
package plural

import "fmt"

// Count returns such as "1 error" or "2 errors", for a noun whose plural ends in s.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
