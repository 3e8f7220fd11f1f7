package config

import (
	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/sessionserver"
)

// checkSessionServer only warns, since jobs can do without a terminal.
func checkSessionServer(r *report, s common.SessionServer) {
	switch address, err := sessionserver.PublicAddress(s); {
	case err != nil:
		r.warn("session_server", "offers no web terminal: %v", err)
	case address == "" && s.AdvertiseAddress != "":
		r.warn("session_server", "offers no web terminal: it has no listen_address")
	}
}
