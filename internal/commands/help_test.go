package commands

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHelpListsTheHelpersCommandsApart(t *testing.T) {
	help := newCLI(t).run(0, "--help")
	forPeople, forJobs, found := strings.Cut(help, "Commands that jobs run in their helper container:")
	require.True(t, found, help)
	for _, name := range []string{"register", "run", "doctor", "help", "completion"} {
		assert.Contains(t, forPeople, "\n  "+name+" ")
		assert.NotContains(t, forJobs, "\n  "+name+" ")
	}
	for _, name := range []string{"artifacts-uploader", "artifacts-downloader", "cache-archiver", "cache-extractor", "health-check"} {
		assert.Contains(t, forJobs, "\n  "+name+" ")
		assert.NotContains(t, forPeople, "\n  "+name+" ")
	}
	assert.NotContains(t, help, "Additional Commands", "every command is in a group")
}

func TestRegistersHelpLeadsWithTenFlagsAndListsAll(t *testing.T) {
	help := newCLI(t).run(0, "register", "--help")
	var listed []string
	for _, match := range regexp.MustCompile(`(?m)^  (?:-\w, |    )--([\w-]+)`).FindAllStringSubmatch(help, -1) {
		listed = append(listed, match[1])
	}
	assert.Equal(t, commonRegisterFlags, listed[:10])

	all := []string{"help", "cpuprofile", "debug", "log-format", "log-level"}
	newRegisterCommand(newApp(io.Discard)).Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			all = append(all, flag.Name)
		}
	})
	assert.ElementsMatch(t, all, listed)
}
