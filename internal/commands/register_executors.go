package commands

import (
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
)

var (
	// otherExecutors are the first words of upstream's flags for the executors that this runner lacks.
	otherExecutors = []string{"docker", "ssh", "parallels", "virtualbox", "machine", "custom"}
	// otherSwitches are those of these flags that take no value.
	otherSwitches = []string{
		"docker-privileged", "docker-tlsverify", "docker-disable-entrypoint-overwrite", "docker-oom-kill-disable",
		"docker-disable-cache", "docker-volume-keep", "docker-enable-ipv6",
		"parallels-disable-snapshots", "virtualbox-disable-snapshots",
	}
)

// The names of an executor's two hidden flags begin with these.
const (
	ignoredValue  = "ignored-value-"
	ignoredSwitch = "ignored-switch-"
)

// acceptOtherExecutors lets a script that was written for upstream's runner pass their flags. All of an
// executor's flags become other names of two hidden ones.
func acceptOtherExecutors(flags *pflag.FlagSet) {
	for _, executor := range otherExecutors {
		flags.String(ignoredValue+executor, "", "")
		flags.Bool(ignoredSwitch+executor, false, "")
		flags.Lookup(ignoredValue + executor).Hidden = true
		flags.Lookup(ignoredSwitch + executor).Hidden = true
	}
	usual := flags.GetNormalizeFunc()
	flags.SetNormalizeFunc(func(set *pflag.FlagSet, written string) pflag.NormalizedName {
		name := string(usual(set, written))
		switch executor, _, _ := strings.Cut(name, "-"); {
		case slices.Contains(otherSwitches, name):
			name = ignoredSwitch + executor
		case slices.Contains(otherExecutors, executor) && !strings.HasPrefix(name, "custom-build-dir-"):
			name = ignoredValue + executor
		}
		return pflag.NormalizedName(name)
	})
}

func warnOfOtherExecutors(log logrus.FieldLogger, flags *pflag.FlagSet) {
	for _, executor := range otherExecutors {
		if flags.Changed(ignoredValue+executor) || flags.Changed(ignoredSwitch+executor) {
			log.Warnf("Ignoring the --%s-* flags: this runner has only the Kubernetes executor, which reads --kubernetes-*", executor)
		}
	}
}
