package services

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestChecks(t *testing.T) {
	guessed := func(ports ...int) []Check { return []Check{{Container: "svc", AnyOf: ports}} }
	afterSetUp := func(port int) []Check { return []Check{{Container: "svc", AnyOf: []int{port}, AllAddresses: true}} }
	for name, c := range map[string]struct {
		service   Service
		variables map[string]string
		want      []Check
	}{
		"an unknown image": {service: Service{Image: "acme/web:1", Command: []string{"-p", "80"}}},
		"a health port wins": {
			service: Service{Image: "postgres", HealthPort: 1, Declared: []int{2}},
			want:    []Check{{Container: "svc", AnyOf: []int{1}, Required: true}},
		},
		"each declared port":       {service: Service{Image: "postgres", Declared: []int{80, 443}}, want: append(guessed(80), guessed(443)...)},
		"a known image":            {service: Service{Image: "postgres:17"}, want: guessed(5432)},
		"a mirror and a digest":    {service: Service{Image: "mirror.example.com:5000/library/redis:7@sha256:ab"}, want: guessed(6379)},
		"a name that only looks":   {service: Service{Image: "postgres/exporter:postgres"}},
		"a port option":            {service: Service{Image: "redis", Command: []string{"redis-server", "--port", "7000"}}, want: guessed(7000)},
		"a port setting":           {service: Service{Image: "postgres", Command: []string{"-c", "port=5433"}}, want: guessed(5433)},
		"another port's option":    {service: Service{Image: "mysql", Command: []string{"--admin-port=1"}}, want: guessed(3306)},
		"a port that is none":      {service: Service{Image: "mysql", Command: []string{"--port=70000"}}, want: guessed(3306)},
		"a port variable":          {service: Service{Image: "postgres"}, variables: map[string]string{"PGPORT": "5433"}, want: guessed(5433)},
		"a set-up server":          {service: Service{Image: "mongo:8"}, want: afterSetUp(27017)},
		"a vendor's set-up server": {service: Service{Image: "docker.io/bitnamilegacy/postgresql:17"}, want: afterSetUp(5432)},
		"told to stay local":       {service: Service{Image: "mongo", Command: []string{"--bind_ip", "127.0.0.1"}}, want: guessed(27017)},
		"dind":                     {service: Service{Image: "docker:28-dind-rootless"}, want: guessed(2376, 2375)},
		"Docker's client":          {service: Service{Image: "docker:28-cli"}},
		"DOCKER_HOST names it": {
			service:   Service{Image: "acme/engine", Hostnames: []string{"docker"}},
			variables: map[string]string{"DOCKER_HOST": "tcp://docker:4243"}, want: guessed(4243),
		},
		"DOCKER_HOST is localhost": {
			service: Service{Image: "docker:dind"}, variables: map[string]string{"DOCKER_HOST": "tcp://localhost:2375/"}, want: guessed(2375),
		},
		"DOCKER_HOST is not about it": {
			service: Service{Image: "redis", Hostnames: []string{"redis"}}, variables: map[string]string{"DOCKER_HOST": "tcp://localhost:2375"}, want: guessed(6379),
		},
		"DOCKER_HOST is elsewhere": {
			service: Service{Image: "acme/web", Hostnames: []string{"web"}}, variables: map[string]string{"DOCKER_HOST": "tcp://engine.example.com:2376"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.service.Container = "svc"
			c.service.Variable = func(name string) string { return c.variables[name] }
			assert.Equal(t, c.want, Checks(c.service))
		})
	}
}
