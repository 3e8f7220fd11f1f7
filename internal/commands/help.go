package commands

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The groups in which --help lists the commands.
const (
	operatorGroup = "operator"
	helperGroup   = "helper"
)

func addGroups(root *cobra.Command) {
	root.AddGroup(
		&cobra.Group{ID: operatorGroup, Title: "Commands:"},
		&cobra.Group{ID: helperGroup, Title: "Commands that jobs run in their helper container:"},
	)
	root.SetHelpCommandGroupID(operatorGroup)
	root.SetCompletionCommandGroupID(operatorGroup)
}

func inGroup(group string, commands []*cobra.Command) []*cobra.Command {
	for _, cmd := range commands {
		cmd.GroupID = group
	}
	return commands
}

// listFlagsFirst makes a command's help list the named flags first, in that order, and then all the others.
func listFlagsFirst(cmd *cobra.Command, names []string) {
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		leading, others := pflag.NewFlagSet("leading", pflag.ContinueOnError), pflag.NewFlagSet("others", pflag.ContinueOnError)
		leading.SortFlags = false
		for _, name := range names {
			leading.AddFlag(cmd.Flags().Lookup(name))
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !slices.Contains(names, flag.Name) {
				others.AddFlag(flag)
			}
		})
		cmd.Print(strings.Join([]string{
			"Usage:\n  " + cmd.UseLine() + "\n",
			"Examples:\n" + cmd.Example + "\n",
			"Common Flags:\n" + leading.FlagUsages(),
			"Other Flags:\n" + others.FlagUsages(),
			"Global Flags:\n" + cmd.InheritedFlags().FlagUsages(),
		}, "\n"))
		return nil
	})
}
