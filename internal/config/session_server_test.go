package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/sessionserver"
)

func TestSessionServer(t *testing.T) {
	for name, c := range map[string]struct{ listen, advertise, address, problem string }{
		"as register writes it":              {},
		"upstream's chart":                   {"0.0.0.0:8093", "203.0.113.7:9000", "203.0.113.7:9000", ""},
		"upstream's chart, with no IP yet":   {"0.0.0.0:8093", "SESSION_SERVER_IP:9000", "SESSION_SERVER_IP:9000", ""},
		"a name with no port":                {"[::]:8093", "runner.example.com", "runner.example.com", ""},
		"one address for both":               {"[2001:db8::1]:8093", "", "[2001:db8::1]:8093", ""},
		"every interface, with no other":     {"[::]:8093", "", "", "set advertise_address"},
		"a URL":                              {":8093", "https://runner.example.com", "", "is not an address"},
		"a path":                             {":8093", "runner.example.com/terminal", "", "set advertise_address"},
		"no port":                            {"localhost", "", "", "has no port"},
		"an advertised address and no other": {"", "runner.example.com:8093", "", "no listen_address"},
	} {
		t.Run(name, func(t *testing.T) {
			text := fmt.Sprintf("[session_server]\nsession_timeout = 90\nlisten_address = %q\nadvertise_address = %q\n", c.listen, c.advertise)
			loaded, err := parseUpTo(SettingIgnored, "config.toml", []byte(text))
			require.NoError(t, err, "no such fault keeps jobs from running")
			address, _ := sessionserver.PublicAddress(loaded.Config.SessionServer)
			assert.Equal(t, c.address, address)
			assert.Equal(t, 90*time.Second, loaded.Config.SessionServer.GetSessionTimeout())
			problems := strings.Join(texts(append(loaded.Warnings, loaded.GlobalFaults...)), "\n")
			assert.Contains(t, problems, c.problem)
			assert.Equal(t, c.problem == "", problems == "", problems)
		})
	}
}
