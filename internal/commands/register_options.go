package commands

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

// serverOptions are the settings that GitLab keeps. Only a registration token can set them from here.
type serverOptions struct {
	network.Registration
	flags *pflag.FlagSet
}

func (o *serverOptions) bind(command *pflag.FlagSet) {
	const only = " Only with a registration token."
	o.flags = pflag.NewFlagSet("server", pflag.ContinueOnError)
	o.flags.StringVar(&o.Tags, "tag-list", "", "Tags of the runner, separated by commas."+only)
	o.flags.BoolVar(&o.RunUntagged, "run-untagged", false, "Take jobs without tags."+only)
	o.flags.BoolVar(&o.Locked, "locked", true, "Keep the runner to its project."+only)
	o.flags.StringVar(&o.AccessLevel, "access-level", "", "not_protected or ref_protected."+only)
	o.flags.IntVar(&o.MaximumTimeout, "maximum-timeout", 0, "Longest job, in `seconds`."+only)
	o.flags.BoolVar(&o.Paused, "paused", false, "Create the runner paused."+only)
	o.flags.StringVar(&o.MaintenanceNote, "maintenance-note", "", "Note on the runner's page."+only)
	o.flags.VisitAll(func(flag *pflag.Flag) {
		variable := "REGISTER_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if flag.Name == "tag-list" {
			variable = "RUNNER_TAG_LIST"
		}
		bindEnv(o.flags, flag.Name, variable)
	})
	command.AddFlagSet(o.flags)
}

// check deals with options that will not be sent: strict refuses them, as upstream does for --token glrt-.
func (o *serverOptions) check(log logrus.FieldLogger, sent, strict bool) error {
	var given []string
	o.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Value.String() != flag.DefValue {
			given = append(given, fmt.Sprintf("--%s ($%s)", flag.Name, flag.Annotations[envAnnotation][0]))
		}
	})
	names := strings.Join(given, ", ")
	switch {
	case sent && !slices.Contains([]string{"", "not_protected", "ref_protected"}, o.AccessLevel):
		return fmt.Errorf("--access-level: %q is neither not_protected nor ref_protected", o.AccessLevel)
	case sent || len(given) == 0:
	case strict:
		return fmt.Errorf("%s cannot be used with a glrt- token; set this on the runner's page in GitLab, and leave it out here", names)
	default:
		log.Warnf("Ignoring %s: this runner already exists, so set this on its page in GitLab", names)
	}
	return nil
}

func (o *serverOptions) forRunner(name string) network.Registration {
	settings := o.Registration
	settings.Description = name
	// A runner with no tags could otherwise take no job at all.
	settings.RunUntagged = settings.RunUntagged || settings.Tags == ""
	return settings
}
