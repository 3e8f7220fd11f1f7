// Command tool prints the path of a checker, and fetches it first if this machine lacks it.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

func main() {
	for _, program := range []tools.Program{tools.GolangciLint, tools.Shellcheck, tools.Busybox} {
		if len(os.Args) != 2 || os.Args[1] != program.Name {
			continue
		}
		path, err := tools.Get(context.Background(), program)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
		return
	}
	fmt.Fprintln(os.Stderr, "usage: tool golangci-lint|shellcheck|busybox")
	os.Exit(2)
}
