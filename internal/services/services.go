// Package services works out on which ports a job's services will listen, so that the job can wait for them.
package services

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Service is what a job says of one of its services, with all variables expanded.
type Service struct {
	Container string
	Image     string
	// Hostnames are the names under which the job reaches it.
	Hostnames []string
	// Command holds its entrypoint and its arguments.
	Command  []string
	Declared []int
	// HealthPort is its HEALTHCHECK_TCP_PORT, or 0.
	HealthPort int
	// Variable returns one of its variables, or "".
	Variable func(name string) string
}

// Check is a wait for one of some TCP ports on localhost to accept a connection.
type Check struct {
	Container string
	AnyOf     []int
	// Required says that the job has asked for the check, and fails without it. Any other is a guess.
	Required bool
	// AllAddresses says that a server which listens on 127.0.0.1 alone does not count.
	AllAddresses bool
}

// server is a well-known image. variable, if it has one, changes its port.
type server struct {
	ports    []int
	variable string
}

var (
	docker   = server{ports: []int{2376, 2375}}
	postgres = server{[]int{5432}, "PGPORT"}
	mysql    = server{[]int{3306}, "MYSQL_TCP_PORT"}
	redis    = server{[]int{6379}, "REDIS_PORT_NUMBER"}
	mongo    = server{[]int{27017}, "MONGODB_PORT_NUMBER"}
	search   = server{[]int{9200}, "http.port"}
)

// servers goes by the last part of an image's name, so that mirrors and vendors' builds match too.
var servers = map[string]server{
	"dind":     docker,
	"postgres": postgres, "postgresql": postgres, "postgis": postgres, "pgvector": postgres, "timescaledb": postgres,
	"mysql": mysql, "mysql-server": mysql, "mariadb": mysql, "percona": mysql, "percona-server": mysql,
	"redis": redis, "redis-stack": redis, "redis-stack-server": redis, "valkey": redis,
	"mongo": mongo, "mongodb": mongo,
	"elasticsearch": search, "opensearch": search,
	"memcached":         {ports: []int{11211}},
	"rabbitmq":          {[]int{5672}, "RABBITMQ_NODE_PORT"},
	"minio":             {ports: []int{9000}},
	"localstack":        {ports: []int{4566}},
	"clickhouse-server": {ports: []int{8123}},
}

// portOption matches the usual ways to give a server its port on the command line.
var portOption = regexp.MustCompile(`(?:^|\s)(?:--port[= ]|-p ?|port=)(\d+)(?:\s|$)`)

// Checks returns what shows that a service is up, from the surest source that there is. It returns nothing
// if its port cannot be known.
func Checks(s Service) []Check {
	if s.HealthPort != 0 {
		return []Check{{Container: s.Container, AnyOf: []int{s.HealthPort}, Required: true}}
	}
	var checks []Check
	for _, port := range s.Declared {
		checks = append(checks, Check{Container: s.Container, AnyOf: []int{port}})
	}
	if ports := guess(s); len(checks) == 0 && len(ports) > 0 {
		checks = append(checks, Check{Container: s.Container, AnyOf: ports, AllAddresses: setsUpOnLocalhost(s)})
	}
	return checks
}

func guess(s Service) []int {
	name, tag := nameAndTag(s.Image)
	if name == "docker" && strings.Contains(tag, "dind") {
		name = "dind"
	}
	if daemon, err := url.Parse(s.Variable("DOCKER_HOST")); err == nil && daemon.Scheme == "tcp" {
		host := daemon.Hostname()
		isLocal := host == "localhost" || host == "127.0.0.1"
		if ports := parsePort(daemon.Port()); ports != nil && (slices.Contains(s.Hostnames, host) || isLocal && name == "dind") {
			return ports
		}
	}
	known, ok := servers[name]
	if !ok {
		return nil
	}
	if option := portOption.FindStringSubmatch(strings.Join(s.Command, " ")); option != nil && parsePort(option[1]) != nil {
		return parsePort(option[1])
	}
	if ports := parsePort(s.Variable(known.variable)); ports != nil {
		return ports
	}
	return known.ports
}

// setsUpOnLocalhost reports whether an image creates its users and databases through a first server on 127.0.0.1,
// which it stops before it starts the real one. A command that names that address may mean the real one too.
func setsUpOnLocalhost(s Service) bool {
	name, _ := nameAndTag(s.Image)
	command := strings.Join(s.Command, " ")
	if strings.Contains(command, "127.0.0.1") || strings.Contains(command, "localhost") {
		return false
	}
	return name == "mongo" || name == "clickhouse-server" || strings.HasPrefix(path.Base(path.Dir(s.Image)), "bitnami")
}

func nameAndTag(image string) (name, tag string) {
	image, _, _ = strings.Cut(image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}

// parsePort returns a list of one port, or nil.
func parsePort(text string) []int {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return nil
	}
	return []int{int(port)}
}
