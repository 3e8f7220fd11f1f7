package shells

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// The values of GIT_STRATEGY.
const (
	strategyFetch = "fetch"
	strategyClone = "clone"
	strategyNone  = "none"
	strategyEmpty = "empty"
)

// gitSettings is what a job's variables and its runner's config ask of Git.
type gitSettings struct {
	strategy     string
	objectFormat string
	checkout     bool
	pullLFS      bool
	cleanConfig  bool
	cleanFlags   []string
	fetchFlags   []string
	cloneFlags   []string
	submodules   submoduleSettings

	warnings []string // about values that gave way to a default
}

func readGitSettings(job *spec.Job) gitSettings {
	read := settingReader{job: job}
	git := gitSettings{
		strategy:     read.strategy(),
		objectFormat: cmp.Or(job.Git.ObjectFormat, "sha1"),
		checkout:     read.boolean("GIT_CHECKOUT", true),
		pullLFS:      !read.boolean("GIT_LFS_SKIP_SMUDGE", false),
		cleanFlags:   read.flags("GIT_CLEAN_FLAGS", "-ffdx"),
		fetchFlags:   read.flags("GIT_FETCH_EXTRA_FLAGS", "--prune --quiet"),
		cloneFlags:   read.flags("GIT_CLONE_EXTRA_FLAGS", ""),
	}
	git.cleanConfig = git.strategy != strategyNone
	if set := job.Runner.CleanGitConfig; set != nil {
		git.cleanConfig = *set
	}
	git.submodules = submoduleSettings{
		strategy:   cmp.Or(job.Get("GIT_SUBMODULE_STRATEGY"), strategyNone),
		depth:      read.number("GIT_SUBMODULE_DEPTH", job.Git.Depth),
		paths:      strings.Fields(job.Get("GIT_SUBMODULE_PATHS")),
		flags:      read.flags("GIT_SUBMODULE_UPDATE_FLAGS", ""),
		forceHTTPS: read.boolean("GIT_SUBMODULE_FORCE_HTTPS", false),
	}
	git.warnings = read.warnings
	return git
}

// usesRepository reports whether the job gets its sources from Git.
func (g gitSettings) usesRepository() bool {
	return g.strategy == strategyFetch || g.strategy == strategyClone
}

// settingReader reads typed settings from a job's variables, and notes those that it cannot use.
type settingReader struct {
	job      *spec.Job
	warnings []string
}

func (r *settingReader) strategy() string {
	fallback := strategyClone
	if r.job.AllowGitFetch {
		fallback = strategyFetch
	}
	return readSetting(r, "GIT_STRATEGY", "'clone', 'fetch', 'none' or 'empty'", fallback, func(text string) (string, bool) {
		return text, slices.Contains([]string{strategyClone, strategyFetch, strategyNone, strategyEmpty}, text)
	})
}

func (r *settingReader) boolean(key string, fallback bool) bool {
	return readSetting(r, key, "true or false", fallback, func(text string) (bool, bool) {
		value, err := strconv.ParseBool(text)
		return value, err == nil
	})
}

func (r *settingReader) number(key string, fallback int) int {
	return readSetting(r, key, "a whole number", fallback, func(text string) (int, bool) {
		value, err := strconv.Atoi(text)
		return value, err == nil
	})
}

func (r *settingReader) flags(key, fallback string) []string {
	text := cmp.Or(r.job.Get(key), fallback)
	if text == "none" {
		return nil
	}
	return strings.Fields(text)
}

func readSetting[T any](r *settingReader, key, expected string, fallback T, parse func(string) (T, bool)) T {
	text := r.job.Get(key)
	if text == "" {
		return fallback
	}
	value, ok := parse(text)
	if !ok {
		r.warnings = append(r.warnings, fmt.Sprintf("%s: expected %s, got %q; using %v", key, expected, text, fallback))
		return fallback
	}
	return value
}
