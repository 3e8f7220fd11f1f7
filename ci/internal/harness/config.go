package harness

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// A Config is a config.toml with one runner that works in the world. Each text is TOML that follows
// the defaults of its table. It may set a key that has a default, and may go on with tables below its
// own, such as [runners.cache] in Runner or [runners.kubernetes.autoscaler] in Kubernetes.
type Config struct {
	// Top follows concurrent, check_interval and listen_address.
	Top string
	// Runner follows name, url, token, executor and request_concurrency.
	Runner string
	// Kubernetes follows namespace, image (BashImage) and helper_image.
	Kubernetes string
	// Concurrent defaults to 4.
	Concurrent int
}

// TOML returns the text of the config for this runner.
func (r *Runner) TOML(config Config) string {
	concurrent := cmp.Or(config.Concurrent, 4)
	return table(config.Top, "concurrent", concurrent, "check_interval", 1, "listen_address", r.Address) + r.world.RunnerTOML(config)
}

// RunnerTOML returns the config's [[runners]] entry alone, to append to a file that has one already.
func (w *World) RunnerTOML(config Config) string {
	return "[[runners]]\n" +
		table(config.Runner, "name", "e2e", "url", w.GitLab.URL, "token", gitlab.RunnerToken, "executor", "kubernetes",
			"request_concurrency", min(cmp.Or(config.Concurrent, 4), 8)) +
		"[runners.kubernetes]\n" +
		table(config.Kubernetes, "namespace", w.Namespace, "image", BashImage, "helper_image", HelperImage())
}

var tableHeader = regexp.MustCompile(`(?m)^\s*\[`)

// table puts before text those defaults, given as keys and values in turn, that it does not set.
func table(text string, defaults ...any) string {
	ownKeys := tableHeader.Split(text, 2)[0]
	var out strings.Builder
	for i := 0; i < len(defaults); i += 2 {
		if !regexp.MustCompile(fmt.Sprintf(`(?m)^\s*%s\s*=`, defaults[i])).MatchString(ownKeys) {
			fmt.Fprintf(&out, "%s = %#v\n", defaults[i], defaults[i+1])
		}
	}
	return out.String() + text + "\n"
}
