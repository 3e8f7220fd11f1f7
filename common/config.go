package common

import (
	"cmp"
	"time"

	"k8s.io/utils/ptr"
)

// Config is the whole of config.toml.
type Config struct {
	Concurrent       int               `toml:"concurrent" check:"positive" help:"Most jobs at once over all runners, open job requests included."`
	CheckInterval    int               `toml:"check_interval" check:"any" help:"Seconds between a runner's requests for a job."`
	ShutdownTimeout  int               `toml:"shutdown_timeout" check:"any" help:"Seconds that aborted jobs get to clean up after SIGTERM."`
	ConnectionMaxAge *time.Duration    `toml:"connection_max_age" check:"any" help:"Age at which a connection to GitLab is opened anew; 0 keeps it."`
	ListenAddress    string            `toml:"listen_address" check:"address" help:"Address for metrics and health checks; the port defaults to 9252."`
	Labels           map[string]string `toml:"labels" check:"runner-labels" help:"Labels that every runner reports to GitLab."`

	LogLevel  string `toml:"log_level" check:"log-level" help:"One of debug, info, warn, error, fatal and panic."`
	LogFormat string `toml:"log_format" oneof:"runner text json" help:"Format of the manager's log."`

	LogFieldSchemaVersion  int           `toml:"log_field_schema_version"`
	LogFieldDualEmitTarget int           `toml:"log_field_dual_emit_target"`
	User                   string        `toml:"user"`
	SentryDSN              string        `toml:"sentry_dsn"`
	SessionServer          SessionServer `toml:"session_server"`

	Runners []*RunnerConfig `toml:"runners"`
}

// SessionServer configures GitLab's web terminal.
type SessionServer struct {
	ListenAddress    string `toml:"listen_address" check:"address" help:"Host and port on which to serve GitLab's web terminal; without it there is none."`
	AdvertiseAddress string `toml:"advertise_address" check:"address" help:"Host and port at which GitLab reaches this manager; the default is listen_address."`
	SessionTimeout   int    `toml:"session_timeout" help:"Seconds for which a job whose stages have ended waits for a connected terminal."`
}

// GetSessionTimeout returns how long a job whose stages have ended waits for a connected terminal.
func (s *SessionServer) GetSessionTimeout() time.Duration {
	return seconds(positiveOr(s.SessionTimeout, 1800))
}

// GetConcurrent returns the cap on jobs over all runners.
func (c *Config) GetConcurrent() int { return positiveOr(c.Concurrent, 1) }

// GetCheckInterval returns the pause between one runner's job requests.
func (c *Config) GetCheckInterval() time.Duration { return seconds(positiveOr(c.CheckInterval, 3)) }

// GetShutdownTimeout returns how long a forced stop waits for aborted jobs.
func (c *Config) GetShutdownTimeout() time.Duration {
	return seconds(positiveOr(c.ShutdownTimeout, 30))
}

// GetConnectionMaxAge returns the age at which connections to GitLab are renewed. Zero or less is never.
func (c *Config) GetConnectionMaxAge() time.Duration {
	return ptr.Deref(c.ConnectionMaxAge, 15*time.Minute)
}

// GetLogLevel returns the name of the lowest level that is logged.
func (c *Config) GetLogLevel() string { return cmp.Or(c.LogLevel, "info") }

// GetLogFormat returns the name of the log's format.
func (c *Config) GetLogFormat() string { return cmp.Or(c.LogFormat, "runner") }

func positiveOr[T ~int | ~int64](value, fallback T) T {
	if value > 0 {
		return value
	}
	return fallback
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }
