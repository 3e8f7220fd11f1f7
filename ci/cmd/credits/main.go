// Command credits prints the licences that must travel with the binary.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/credits"
)

func main() {
	text, err := credits.Licences(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Print(text)
}
