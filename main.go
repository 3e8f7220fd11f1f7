// Command gitlab-runner runs GitLab CI jobs in Kubernetes pods.
package main

import (
	"context"
	"os"

	"github.com/gitlabrunner/gitlab-runner/internal/commands"
)

func main() {
	os.Exit(commands.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
