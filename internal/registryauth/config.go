// Package registryauth decides which login a job's pod gets for each registry. It does no I/O.
package registryauth

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// Variable is the job variable that holds a Docker config.
const Variable = "DOCKER_AUTH_CONFIG"

// Login is one entry of a Docker config.
type Login struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	Auth     string `json:"auth,omitempty"` // username:password in base64
}

// config is the part of a Docker config that gives logins.
type config struct {
	// Auths has an empty entry for each login that Docker has put into CredsStore.
	Auths       map[string]Login  `json:"auths"`
	CredsStore  string            `json:"credsStore"`
	CredHelpers map[string]string `json:"credHelpers"`

	fromJob bool
}

// Sources are the places that a job's logins come from, the strongest first.
type Sources struct{ configs []config }

// Read gathers DOCKER_AUTH_CONFIG, the manager's Docker config and the payload's credentials. A config that
// cannot be read is left out with a warning. One that names a helper by a path is an error.
func Read(job *spec.Job, managerConfig []byte) (sources Sources, warnings []string, err error) {
	for _, source := range []struct {
		name string
		data []byte
	}{{Variable, []byte(job.Env.Get(Variable))}, {"the runner's Docker config", managerConfig}} {
		c, err := parse(source.data)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("Ignoring %s: %v", source.name, err))
		}
		if slices.ContainsFunc(c.helpers(), func(name string) bool { return strings.ContainsAny(name, `/\`) }) {
			return Sources{}, nil, fmt.Errorf("%s names a credential helper by a path; "+
				"credsStore and credHelpers take a name such as ecr-login, for docker-credential-ecr-login on the runner's PATH", source.name)
		}
		c.fromJob = source.name == Variable
		warnings = append(warnings, c.foreignRegistryWarnings()...)
		sources.configs = append(sources.configs, c)
	}
	payload := config{Auths: map[string]Login{}}
	for _, c := range slices.Backward(job.Credentials) {
		if c.Type == "registry" {
			payload.Auths[c.URL] = Login{Username: c.Username, Password: c.Password}
		}
	}
	sources.configs = append(sources.configs, payload)
	return sources, warnings, nil
}

// NamesHelper reports whether any source names a credential helper.
func (s Sources) NamesHelper() bool {
	return slices.ContainsFunc(s.configs, func(c config) bool { return len(c.helpers()) > 0 })
}

func (c config) helpers() []string {
	names := append(slices.Collect(maps.Values(c.CredHelpers)), c.CredsStore)
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// parse reads config.json or the older .dockercfg. Its errors quote none of the data. The kubelet drops a
// whole Secret over one entry that it cannot decode, so each is decoded here.
func parse(data []byte) (config, error) {
	var c config
	data, err := io.ReadAll(textfile.NewReader(bytes.NewReader(data)))
	if err == nil && len(bytes.TrimSpace(data)) == 0 {
		return c, nil
	}
	if err != nil || json.Unmarshal(data, &c) != nil {
		return config{}, errors.New(`it is not JSON of the form {"auths": {"registry.example.com": {"auth": "..."}}}`)
	}
	if c.Auths == nil && json.Unmarshal(data, &c.Auths) != nil {
		c.Auths = nil
	}
	for address, entry := range c.Auths {
		if entry.Auth == "" {
			continue
		}
		decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(entry.Auth), "="))
		username, password, ok := strings.Cut(string(decoded), ":")
		if err != nil || !ok {
			return config{}, errors.New("an auth in it is not username:password in base64")
		}
		c.Auths[address] = Login{Username: username, Password: password}
	}
	return c, nil
}
