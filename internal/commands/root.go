// Package commands is the command line: each command reads its flags and makes one call into the
// package that does the work.
package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

// commands lists every command of the program.
func commands(app *app) []*cobra.Command {
	return slices.Concat(inGroup(operatorGroup, operatorCommands(app)), inGroup(helperGroup, helperCommands()))
}

// operatorCommands are those that people run.
func operatorCommands(app *app) []*cobra.Command {
	return []*cobra.Command{
		newRunCommand(app),
		newRunSingleCommand(app),
		newReapCommand(app),
		newRegisterCommand(app),
		newVerifyCommand(app),
		newUnregisterCommand(app),
		newResetTokenCommand(app),
		newListCommand(app),
		newLintCommand(app),
		newDoctorCommand(app),
		newRenderCommand(app),
		newPoolCommand(app),
		newReportCommand(app),
		newJobsCommand(app),
		newShellCommand(app),
	}
}

// helperCommands are those that a job's scripts run in the helper container.
func helperCommands() []*cobra.Command {
	return []*cobra.Command{
		newArtifactsUploaderCommand(),
		newArtifactsDownloaderCommand(),
		newCacheArchiverCommand(),
		newCacheExtractorCommand(),
		newHealthCheckCommand(),
	}
}

// Main runs the program with the arguments that follow its name, and returns its exit status.
// The name does not matter: installed as gitlab-runner-helper, it is the same program.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := newApp(stderr)
	root := newRootCommand(app)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addBuiltins(root)

	err := root.ExecuteContext(ctx)
	pprof.StopCPUProfile()
	if status, ok := errors.AsType[exitError](err); ok {
		return int(status)
	}
	if err != nil {
		app.logError(err)
		return 1
	}
	return 0
}

// An exitError ends the program with that status. The command has already said why.
type exitError int

func (e exitError) Error() string { return "exit status " + strconv.Itoa(int(e)) }

func newRootCommand(app *app) *cobra.Command {
	var logging logFlags
	var profile string
	root := &cobra.Command{
		Use:   version.Name,
		Short: "Run GitLab CI jobs in Kubernetes pods",
		Example: `  gitlab-runner register --url https://gitlab.com --token glrt-... --executor kubernetes
  gitlab-runner run`,
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := app.configureLog(logging); err != nil {
				return err
			}
			return errors.Join(applyEnv(cmd.Flags()), startProfile(profile))
		},
	}
	root.SetVersionTemplate(versionText())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	logging.bind(root.PersistentFlags())
	root.PersistentFlags().StringVar(&profile, "cpuprofile", "", "Write a CPU profile to this `file`.")
	addGroups(root)
	root.AddCommand(commands(app)...)
	return root
}

// addBuiltins adds cobra's own commands, with examples. They keep the output that root has now.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for path, example := range map[string]string{
		"help":                  "gitlab-runner help register",
		"completion":            "source <(gitlab-runner completion bash)",
		"completion bash":       "source <(gitlab-runner completion bash)",
		"completion zsh":        "source <(gitlab-runner completion zsh)",
		"completion fish":       "gitlab-runner completion fish | source",
		"completion powershell": "gitlab-runner completion powershell | Out-String | Invoke-Expression",
	} {
		if cmd, _, err := root.Find(strings.Fields(path)); err == nil {
			cmd.Example = "  " + example
		}
	}
}

func versionText() string {
	return fmt.Sprintf(`Version:      %s
Git revision: %s
Git branch:   %s
GO version:   %s
Built:        %s
OS/Arch:      %s
`, version.Version, version.Revision, version.Branch, runtime.Version(), version.Built, version.Platform)
}

// startProfile leaves the file open: it is written until the program ends.
func startProfile(path string) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("--cpuprofile: %w", err)
	}
	return pprof.StartCPUProfile(file)
}
