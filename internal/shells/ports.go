package shells

import (
	"strconv"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/services"
)

// WaitForPorts returns a script for the helper container that waits until all checks have passed, or "" if
// there are none. It has no time limit of its own. It needs bash, which every helper image has.
func WaitForPorts(checks []services.Check) string {
	if len(checks) == 0 {
		return ""
	}
	s := &script{}
	for _, check := range checks {
		var ports, tries []string
		for _, port := range check.AnyOf {
			ports = append(ports, strconv.Itoa(port))
			try := "true 2>/dev/null <>/dev/tcp/localhost/" + strconv.Itoa(port)
			if check.AllAddresses {
				// The second address alone would not do, since a mesh's proxy may answer there.
				try += " <>/dev/tcp/127.0.0.2/" + strconv.Itoa(port)
			}
			tries = append(tries, try)
		}
		s.println("Waiting for service " + strconv.Quote(check.Container) + " to listen on port " + strings.Join(ports, " or ") + "...")
		s.code("until " + strings.Join(tries, " || ") + "; do sleep 0.1; done")
	}
	return s.text.String()
}
