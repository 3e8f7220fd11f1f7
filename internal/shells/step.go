package shells

import (
	"fmt"
	"slices"
	"strings"

	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// step runs one of the payload's steps, or after_script.
func (s *script) step() {
	i := slices.IndexFunc(s.Job.Steps, func(step spec.Step) bool { return Step(step.Name) == s.stage })
	if i < 0 {
		return
	}
	entries := s.Job.Steps[i].Script
	if s.stage == AfterScript {
		s.afterScript(entries)
		return
	}
	if s.stage == Step("release") {
		entries = slices.Clone(entries)
		for i, entry := range entries {
			entries[i] = s.Job.Expand(entry)
		}
	}
	s.enterStep()
	s.entries("pre_build_script", configured(s.Job.Runner.PreBuildScript))
	s.entries("script_step", entries)
	s.entries("post_build_script", configured(s.Job.Runner.PostBuildScript))
}

func (s *script) afterScript(entries []string) {
	if len(entries) == 0 {
		return
	}
	s.enterStep()
	s.noticef("Running after script...")
	s.entries("after_script_step", entries)
}

// configured makes entries of a script from config.toml.
func configured(text string) []string {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	return []string{text}
}

// entries shows and runs the user's commands. They go in as written and unindented: one entry may
// open a compound command that a later one closes, and a here-document keeps its white space.
func (s *script) entries(section string, entries []string) {
	for i, entry := range entries {
		entry = strings.TrimSpace(strings.ReplaceAll(entry, "\x00", ""))
		s.show(fmt.Sprintf("section_%s_%d", section, i), entry)
		s.code(entry)
		if s.Job.Flag(featureflags.EnableBashExitCodeCheck) {
			s.code(`_runner_status=$?; [ "$_runner_status" -eq 0 ] || exit "$_runner_status"`)
		}
	}
}

func (s *script) show(section, entry string) {
	first, _, multiline := strings.Cut(entry, "\n")
	switch {
	case entry == "":
		s.println("")
	case !multiline:
		s.noticef("$ %s", entry)
	case s.Job.Flag(featureflags.ScriptSections) && s.Job.Features.TraceSections:
		const marker = `printf '%s:%s:%s\n' {} "${EPOCHSECONDS:-$(date +%s)}" {}`
		s.line(marker, "section_start", section+"[hide_duration=true,collapsed=true]\r"+clearLine+green+"$ "+entry+reset)
		s.line(marker, "section_end", section+"\r"+clearLine)
	default:
		s.noticef("$ %s # collapsed multi-line command", first)
	}
}
