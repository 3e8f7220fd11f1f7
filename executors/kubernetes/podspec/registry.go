package podspec

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// login is one entry of a Docker config.
type login struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	Auth     string `json:"auth,omitempty"` // username:password in base64
}

// dockerConfig is what the kubelet can use of a Docker client's config, and what it cannot.
type dockerConfig struct {
	Auths       map[string]login  `json:"auths"`
	CredsStore  string            `json:"credsStore"`
	CredHelpers map[string]string `json:"credHelpers"`
}

func (b *builder) imagePullSecrets() []corev1.LocalObjectReference {
	// Admission adds the service account's secrets only to a pod that names none.
	if b.k.UseServiceAccountImagePullSecrets {
		return nil
	}
	names := slices.DeleteFunc(slices.Clone(b.k.ImagePullSecrets), func(name string) bool { return name == "" })
	if logins := b.logins(); len(logins) > 0 {
		data, err := json.Marshal(logins)
		if err != nil {
			b.refuse("writing the registry logins: %v", err)
		}
		b.secretData[corev1.DockerConfigKey] = data
		names = append(names, b.secretName())
	}
	return each(names, func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} })
}

// logins gathers a login for each registry, from the first source that has one.
func (b *builder) logins() map[string]login {
	fromPayload := map[string]login{}
	for _, c := range slices.Backward(b.job.Credentials) {
		if c.Type == "registry" {
			fromPayload[c.URL] = login{Username: c.Username, Password: c.Password}
		}
	}
	logins, seen := map[string]login{}, map[string]bool{}
	for _, source := range []map[string]login{
		b.loginsIn(dockerAuthVariable, []byte(b.vars.byKey[dockerAuthVariable].Value)),
		b.loginsIn("the runner's Docker config", b.opts.DockerConfig),
		fromPayload,
	} {
		for _, address := range slices.Sorted(maps.Keys(source)) {
			if registry := registryOf(address); !seen[registry] {
				seen[registry] = true
				logins[address] = source[address]
			}
		}
	}
	return logins
}

func (b *builder) loginsIn(source string, data []byte) map[string]login {
	config, err := parseDockerConfig(data)
	if err != nil {
		b.warn("Ignoring %s: %v", source, err)
	}
	if config.CredsStore != "" || len(config.CredHelpers) > 0 {
		b.warn("Ignoring credsStore and credHelpers in %s: credential helpers are not supported; use auths, image_pull_secrets or the kubelet's credential provider", source)
	}
	return config.Auths
}

// parseDockerConfig reads config.json or the older .dockercfg. Its errors quote none of the data. The
// kubelet drops a whole Secret over one entry that it cannot decode, so each is decoded here.
func parseDockerConfig(data []byte) (dockerConfig, error) {
	var config dockerConfig
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) == 0 {
		return config, nil
	}
	if json.Unmarshal(data, &config) != nil {
		return dockerConfig{}, errors.New(`it is not JSON of the form {"auths": {"registry.example.com": {"auth": "..."}}}`)
	}
	if config.Auths == nil && json.Unmarshal(data, &config.Auths) != nil {
		config.Auths = nil
	}
	for address, entry := range config.Auths {
		if entry.Auth != "" {
			decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(entry.Auth), "="))
			username, password, ok := strings.Cut(string(decoded), ":")
			if err != nil || !ok {
				return dockerConfig{}, errors.New("an auth in it is not username:password in base64")
			}
			entry = login{Username: username, Password: password}
		}
		config.Auths[address] = entry
	}
	maps.DeleteFunc(config.Auths, func(_ string, entry login) bool { return entry == login{} })
	return config, nil
}

// registryOf gives the spellings of one registry the same name. A path is part of the name, except in a
// URL, where it is the API's version.
func registryOf(address string) string {
	_, afterScheme, isURL := strings.Cut(address, "://")
	if isURL {
		address, _, _ = strings.Cut(afterScheme, "/")
	}
	host, path, _ := strings.Cut(strings.TrimSuffix(address, "/"), "/")
	if host = strings.ToLower(host); host == "index.docker.io" {
		host = "docker.io"
	}
	return host + "/" + path
}
