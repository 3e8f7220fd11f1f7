package config

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func TestEveryRuleNamesASetting(t *testing.T) {
	for key := range rulesByKey() {
		if key.setting == "runners.feature_flags.debug_trace_disabled" {
			continue // It is an entry of a free-form table.
		}
		assert.True(t, slices.ContainsFunc(schema().descendants(), func(s *setting) bool { return s.path == key.setting }), key.setting)
	}
}

func TestNoRuleSoftensAGuardOrAKeyOfOurOwn(t *testing.T) {
	strict := []string{
		"allowed", "security_context", "privilege", "cap_", "cpu_", "memory_", "storage_", "size_limit", "namespace", "pod_spec",
		"service_account", "node_selector", "affinity", "volumes", "pull_policy",
		"pause_pod_labels", "pause_pod_annotations", "prepull_", "running_", "reaper", "preemptive_mode",
	}
	for _, s := range runnerSchema().child("kubernetes").descendants() {
		if !slices.ContainsFunc(strict, func(word string) bool { return strings.Contains(s.path, word) }) {
			continue
		}
		path := strings.Replace(s.path, "runners", "runners[0]", 1)
		for _, kind := range []faultKind{wrongValue, wrongType, notATable} {
			assert.Equal(t, EntryRefused, severityOf(path, kind), path)
		}
	}
}

// Each case has one fault. Where a part is turned off, the entry must equal the one with rest in its place.
func TestWhatAFaultTurnsOff(t *testing.T) {
	const k, policy = "kubernetes.", "[[runners.kubernetes.autoscaler.policy]]\n"
	const bucket = "cache.s3.BucketName = 'b'\n"
	junk := "'" + writeFile(t, "not PEM") + "'"

	for name, tc := range map[string]struct {
		text string
		want Severity
		rest string
	}{
		"a Type that names no store": {"cache = {Type = 'empty_dir', Path = 'p'}", CacheOff, "cache.Path = 'p'"},
		"S3 without a bucket":        {"cache.Type = 's3'", CacheOff, ""},
		"an unknown encryption":      {bucket + "cache.s3.ServerSideEncryption = 'x'\ncache.Type = 's3'", CacheOff, bucket + "cache.s3.ServerSideEncryption = 'x'"},
		"an unknown login":           {bucket + "cache.s3.AuthenticationType = 'x'\ncache.Type = 's3'", CacheOff, bucket + "cache.s3.AuthenticationType = 'x'"},

		"a period":                   {policy + "idle_count = 1\nperiods = ['* 25 * * *']", PoolOff, ""},
		"a time zone":                {policy + "idle_count = 1\ntimezone = 'Mars'", PoolOff, ""},
		"a negative cap on the pool": {k + "autoscaler = {max_pause_pods = -1, policy = [{idle_count = 9}]}", PoolOff, ""},
		"an idle_time without unit":  {policy + "idle_count = 1\nidle_time = 300", SettingIgnored, policy + "idle_count = 1"},

		"a CA file that is no PEM":    {"tls-ca-file = " + junk, TLSFileIgnored, ""},
		"a certificate without a key": {"tls-ca-file = 'mounted-later'\ntls-cert-file = " + junk, TLSFileIgnored, "tls-ca-file = 'mounted-later'"},

		"a DNS policy":                       {k + "dns_policy = 'near'", SettingIgnored, ""},
		"a negative wait is unset, not 0":    {"unhealthy_interval = '-1m'", SettingIgnored, ""},
		"a negative grace period":            {k + "cleanup_grace_period_seconds = -1", SettingIgnored, ""},
		"a number beyond 32 bits":            {"output_limit = 99999999999", SettingIgnored, ""},
		"a queue period with seven fields":   {"monitoring.job_queuing_durations = [{periods = ['* * * * * * *'], threshold = '1m'}]", SettingIgnored, ""},
		"tolerations as Kubernetes has them": {"[[runners.kubernetes.node_tolerations]]\nkey = 'ci'", SettingIgnored, ""},
		"labels in a string":                 {k + "pod_labels = 'team=ci'", SettingIgnored, ""},
		"a setting below the flags' header":  {"[runners.feature_flags]\nstrict_check_interval = true", SettingIgnored, "feature_flags = {}"},

		"a guard below the flags' header":   {text: "[runners.feature_flags]\ndebug_trace_disabled = true", want: EntryRefused},
		"a guard below the retries' header": {text: "[runners.kubernetes.retry_limits]\nprivileged = false", want: EntryRefused},
		"a node selector in a string":       {text: k + "node_selector = 'pool=ci'", want: EntryRefused},
		"a pattern of images":               {text: k + "allowed_images = ['a[']", want: EntryRefused},
		"a volume's limit":                  {text: k + "volumes.empty_dir = [{size_limit = '1GB'}]", want: EntryRefused},
		"a seccomp profile":                 {text: k + "pod_security_context.seccomp_profile.type = 'Strict'", want: EntryRefused},
		"a patch":                           {text: k + "pod_spec = [{patch = 'a: [b'}]", want: EntryRefused},
		"a label that fails every pod":      {text: k + "pod_labels = {'a b' = 'c'}", want: EntryRefused},
		"a pause pod's label":               {text: k + "autoscaler.pause_pod_labels = {team = 'a b'}", want: EntryRefused},
		"the reaper's interval":             {text: k + "reaper.interval = '0s'", want: EntryRefused},
		"a limit of the wrong type":         {text: "limit = 'ten'", want: EntryRefused},
		"a cache key of the wrong type":     {text: "cache.Shared = 'yes'", want: EntryRefused},
	} {
		t.Run(name, func(t *testing.T) {
			const other = "\n[[runners]]\nurl = 'https://a'\ntoken = 'other'\nexecutor = 'kubernetes'"
			path := writeFile(t, head+tc.text+other)
			_, err := Load(path)
			require.Error(t, err, "lint must fail")

			loaded, err := LoadPartial(path)
			require.NoError(t, err)
			require.Len(t, loaded.Entries[0].Faults, 1)
			assert.Equal(t, tc.want, loaded.Entries[0].Faults[0].Severity)
			assert.Positive(t, loaded.Entries[0].Faults[0].Line)
			assert.Empty(t, loaded.Entries[1].Faults)

			sound := head + tc.rest + other
			if tc.want == EntryRefused {
				sound = other
			}
			want, err := Parse("", []byte(sound))
			require.NoError(t, err)
			assert.Equal(t, want.Config, loaded.Config)
		})
	}
}

func TestWhatAFaultInAGlobalKeyTurnsOff(t *testing.T) {
	for text, want := range map[string]Severity{
		"log_level = 'loud'":        SettingIgnored,
		"listen_address = 'a:b:c'":  SettingIgnored,
		"connection_max_age = 900":  SettingIgnored,
		"labels = ['a=b']":          SettingIgnored,
		"concurrent = 0":            FileRefused,
		"check_interval = 'seldom'": FileRefused,
		"labels = {a = 'b'}":        FileRefused,
		"concurrent =":              FileRefused,
	} {
		t.Run(text, func(t *testing.T) {
			loaded, err := LoadPartial(writeFile(t, text))
			if invalid, refused := errors.AsType[*Error](err); refused {
				assert.Equal(t, want, Faults(invalid.Faults).Worst())
				assert.Equal(t, FileRefused, want)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, want, loaded.GlobalFaults.Worst())
			assert.Equal(t, &common.Config{}, loaded.Config)
		})
	}
}

func TestARefusedEntryIsNotMistakenForAnother(t *testing.T) {
	flood := "[[runners.kubernetes.autoscaler.policy]]\nperiods = [" + strings.Repeat("'x',", maxProblems) + "]\n"
	for name, text := range map[string]string{
		"a later entry with its token does not stand in": head + "kubernetes.allowed_images = ['a[']\n" + head,
		"a token that cannot be read is not a template":  strings.Replace(head, `"glrt-first-token-0001"`, "['t']", 1),
		"a flood of lesser faults hides nothing":         head + flood + "[runners.kubernetes.reaper]\ninterval = '0s'",
	} {
		t.Run(name, func(t *testing.T) {
			loaded, err := LoadPartial(writeFile(t, text))
			require.NoError(t, err)
			assert.True(t, loaded.Entries[0].Refused())
			assert.False(t, loaded.Entries[0].Skipped)
			assert.Empty(t, loaded.Config.Runners)
		})
	}
}

func TestSavingKeepsWrongValuesAndRefusedEntries(t *testing.T) {
	const keys = `url = 'https://a', executor = 'kubernetes', unhealthy_interval = -1, cache = {Type = 'empty_dir'}, ` +
		`kubernetes = {pod_labels = 'a=b', autoscaler = {policy = [{periods = ['never'], idle_time = 300}]}}`
	for name, tc := range map[string]struct {
		text         string
		keepsItsText bool
	}{
		"headers":       {head + "cache.Type = 'empty_dir' # a volume\n[[runners]]\ntoken = 'b'\nlimit = 'ten'\n[runners.kubernetes]\ncpu_limit = 'lots'\n", true},
		"inline tables": {"runners = [{token = 'glrt-first-token-0001', " + keys + "}, {token = 'b', limit = 'ten', " + keys + "}]", false},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeFile(t, tc.text)
			faults := func() (all []string) {
				loaded, err := LoadPartial(path)
				require.NoError(t, err)
				for _, entry := range loaded.Entries {
					for _, fault := range entry.Faults {
						all = append(all, fault.Key+fault.Message)
					}
				}
				return all
			}
			before := faults()
			require.NoError(t, SaveToken(path, "glrt-first-token-0001", rotated))
			require.NoError(t, SaveToken(path, "b", Token{Value: "c"}))
			require.NoError(t, AppendRunner(path, &Entry{values: table{"token": "d"}}))
			require.NoError(t, RemoveRunners(path, "d"))

			assert.NotEmpty(t, before)
			assert.ElementsMatch(t, before, faults())
			saved, err := os.ReadFile(path)
			require.NoError(t, err)
			for line := range strings.Lines(tc.text) {
				if tc.keepsItsText && !strings.HasPrefix(line, "token") {
					assert.Contains(t, string(saved), line)
				}
			}
		})
	}
}
