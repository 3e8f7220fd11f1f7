package sessionserver

import (
	"cmp"
	"fmt"
	"net"
	"net/url"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// PublicAddress returns the host and port that GitLab is given for the web terminal. It is empty if no session
// server is configured.
func PublicAddress(s common.SessionServer) (string, error) {
	if s.ListenAddress == "" {
		return "", nil
	}
	if _, port, _ := net.SplitHostPort(s.ListenAddress); port == "" {
		return "", fmt.Errorf(`listen_address %q has no port, as in ":8093"`, s.ListenAddress)
	}
	address := cmp.Or(s.AdvertiseAddress, s.ListenAddress)
	parsed, err := url.Parse("https://" + address)
	if err != nil || parsed.Host != address || parsed.Hostname() == "" || net.ParseIP(parsed.Hostname()).IsUnspecified() {
		return "", fmt.Errorf(`%q is no address that GitLab could reach; set advertise_address, as in "runner.example.com:8093"`, address)
	}
	return address, nil
}
