package config

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// Severity says how much a fault turns off. A warning has the zero value.
type Severity int

// The severities, from the least to the greatest.
const (
	SettingIgnored Severity = iota + 1
	TLSFileIgnored
	CacheOff
	PoolOff
	EntryRefused
	FileRefused
)

var severities = map[Severity]struct{ part, consequence string }{
	SettingIgnored: {"setting", "This setting is ignored"},
	TLSFileIgnored: {"tls", "This TLS file is not used"},
	CacheOff:       {"cache", "The cache store is off, so caches stay in cache_dir"},
	PoolOff:        {"pool", "The pool of pause pods is off"},
	EntryRefused:   {"entry", "The entry is refused, and takes no jobs"},
	FileRefused:    {"file", "The file is refused"},
}

// Part names what is turned off, in one word.
func (s Severity) Part() string { return severities[s].part }

// Consequence is a sentence, without its full stop, that says what is turned off.
func (s Severity) Consequence() string { return severities[s].consequence }

// A faultKind sorts faults by what upstream's TOML decoder makes of them.
type faultKind int

const (
	// wrongValue is a value that the decoder takes, but that is missing or means nothing.
	wrongValue faultKind = iota
	// wrongType is a value on which the decoder stops, so that no working file has one.
	wrongType
	// notATable is something else in the place of a free-form table. The decoder drops it in silence.
	notATable
)

// A rule gives the severity of one kind of fault in some keys. A table stands for all that is in it.
type rule struct {
	kind     faultKind
	severity Severity
	table    string
	keys     string
}

// rules lists the faults with which upstream's runner still runs jobs, and where doing without the key makes
// nothing less safe. The rule for the innermost key holds. Any other fault refuses its entry, so a key that is
// added to package common is strict until it is listed here.
//
// Upstream also passes over a wrong allowed_images, proc_mount, seccomp or AppArmor profile or size_limit, and
// a node_selector or a volume's items that is no table. Those confine jobs, so they are left out on purpose.
var rules = []rule{
	// This setting, written below the header of the flags, would leave jobs free to print their secrets.
	{wrongValue, EntryRefused, "runners.feature_flags", "debug_trace_disabled"},

	// The store goes as a whole: without its ServerSideEncryption alone, it would keep caches in the clear.
	{wrongValue, CacheOff, "runners", "cache"},
	{wrongValue, TLSFileIgnored, "runners", "tls-ca-file tls-cert-file tls-key-file"},

	// The pool goes as a whole too: without its periods or its limits, it would be larger than was meant.
	{wrongValue, PoolOff, "runners.kubernetes.autoscaler", "max_pause_pods"},
	{wrongValue, PoolOff, "runners.kubernetes.autoscaler.policy", "periods timezone idle_count scale_factor scale_factor_limit"},
	{wrongValue, SettingIgnored, "runners.kubernetes.autoscaler.policy", "idle_time"},

	{wrongValue, SettingIgnored, "", `check_interval shutdown_timeout connection_max_age listen_address session_server
		log_level log_format log_field_schema_version log_field_dual_emit_target`},
	{wrongValue, SettingIgnored, "runners", `id limit output_limit request_concurrency unhealthy_requests_limit
		unhealthy_interval job_status_final_update_retry_limit prepare_timeout get_sources_timeout feature_flags
		artifact monitoring`},
	{wrongValue, SettingIgnored, "runners.kubernetes", `dns_policy poll_interval poll_timeout retry_limit retry_limits
		retry_backoff_max resource_availability_check_max_attempts pod_termination_grace_period_seconds
		cleanup_grace_period_seconds cleanup_resources_timeout`},

	{notATable, SettingIgnored, "", "labels"},
	{notATable, SettingIgnored, "runners", "labels feature_flags"},
	{notATable, SettingIgnored, "runners.kubernetes", "pod_labels pod_annotations node_tolerations retry_limits"},
}

type ruleKey struct {
	kind    faultKind
	setting string
}

var rulesByKey = sync.OnceValue(func() map[ruleKey]Severity {
	byKey := map[ruleKey]Severity{}
	for _, rule := range rules {
		for key := range strings.FieldsSeq(rule.keys) {
			byKey[ruleKey{rule.kind, JoinKey(rule.table, key)}] = rule.severity
		}
	}
	return byKey
})

var listIndex = regexp.MustCompile(`\[\d+\]`)

// severityOf decides what a fault turns off. path is the key as a Problem spells it.
func severityOf(path string, kind faultKind) Severity {
	for setting := strings.ToLower(listIndex.ReplaceAllString(path, "")); setting != ""; setting = parentOf(setting) {
		if severity, listed := rulesByKey()[ruleKey{kind, setting}]; listed {
			return severity
		}
	}
	if strings.HasPrefix(path, "runners[") {
		return EntryRefused
	}
	return FileRefused
}

// Faults are the faults of a file, or of one of its entries.
type Faults []Problem

// Has reports whether a fault has this severity.
func (f Faults) Has(severity Severity) bool {
	return slices.ContainsFunc(f, func(p Problem) bool { return p.Severity == severity })
}

// Worst returns the greatest severity, or zero if there is no fault.
func (f Faults) Worst() (worst Severity) {
	for _, fault := range f {
		worst = max(worst, fault.Severity)
	}
	return worst
}

// Checked is a [[runners]] entry after its checks.
type Checked struct {
	// Runner lacks the parts that its faults turn off. Of a refused entry, use only what identifies it.
	Runner *common.RunnerConfig
	Faults Faults
	// Skipped says that the entry would take no jobs even without faults. A warning says why.
	Skipped bool
}

// Refused reports whether a fault keeps the whole entry from being used.
func (c Checked) Refused() bool { return c.Faults.Has(EntryRefused) }

// Effect returns what is off because of one of the entry's faults. In a refused entry, everything is.
func (c Checked) Effect(fault Problem) Severity {
	if c.Refused() {
		return EntryRefused
	}
	return fault.Severity
}

// turnOff takes the faulty parts out of the settings of the entry at a path. A single value that is wrong
// needs nothing, since the decoder has left it unset.
func turnOff(at string, runner *common.RunnerConfig, faults Faults) {
	for _, fault := range faults {
		switch {
		case fault.Severity == CacheOff:
			runner.Cache.Type = ""
		case fault.Severity == PoolOff:
			runner.Kubernetes.Autoscaler = nil
		case fault.Key == at+".tls-ca-file":
			runner.TLSCAFile = ""
		case fault.Severity == TLSFileIgnored:
			runner.TLSCertFile, runner.TLSKeyFile = "", ""
		case within(fault.Key, at+".monitoring"):
			runner.Monitoring = common.MonitoringConfig{}
		}
	}
}
