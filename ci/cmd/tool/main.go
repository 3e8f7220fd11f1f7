// Command tool prints the path of a program that the Makefile runs, and fetches it first if this machine lacks it.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

var programs = []tools.Program{
	tools.Actionlint, tools.APIDiff, tools.Busybox, tools.GolangciLint, tools.Helm, tools.Shellcheck,
}

func main() {
	var names []string
	for _, program := range programs {
		if len(os.Args) == 2 && os.Args[1] == program.Name {
			printPath(program)
			return
		}
		names = append(names, program.Name)
	}
	fmt.Fprintln(os.Stderr, "usage: tool", strings.Join(names, "|"))
	os.Exit(2)
}

func printPath(program tools.Program) {
	path, err := tools.Get(context.Background(), program)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(path)
}
