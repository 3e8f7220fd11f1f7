package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// head is five lines that make a runner. Whatever follows it starts on line 6.
const head = `[[runners]]
name = "büro"
url = "https://gitlab.example.com"
token = "glrt-first-token-0001"
executor = "kubernetes"
`

const clean = "concurrent = 4\n" + head + `pre_build_script = """
echo one
echo two
"""
[runners.cache]
Path = "ci"
[runners.kubernetes]
cpu_request = "0.50"
pull_policy = ["if-not-present"]
poll_timeout = 600
privileged = false
[runners.kubernetes.pod_labels]
Version = "1.10"
[[runners.kubernetes.autoscaler.policy]]
idle_time = "5m"
scale_factor = 2.0
`

func cleanConfig() *common.Config {
	return &common.Config{Concurrent: 4, Runners: []*common.RunnerConfig{{
		Name: "büro", URL: "https://gitlab.example.com", Token: "glrt-first-token-0001", Executor: "kubernetes",
		PreBuildScript: "echo one\necho two\n",
		Cache:          common.CacheConfig{Path: "ci"},
		Kubernetes: common.KubernetesConfig{
			CPURequest: "0.50", PullPolicy: []string{"if-not-present"}, PollTimeout: 600, Privileged: new(false),
			PodLabels: map[string]string{"Version": "1.10"},
			Autoscaler: &common.KubernetesAutoscalerConfig{
				Policy: []common.AutoscalerPolicyConfig{{IdleTime: 5 * time.Minute, ScaleFactor: 2}},
			},
		},
	}}}
}

func replaced(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }

func utf16(order unicode.Endianness, mark unicode.BOMPolicy) string {
	text, _ := unicode.UTF16(order, mark).NewEncoder().String(replaced("\n", "\r\n"))
	return text
}

// savedForms are ways to write the clean file.
func savedForms() map[string]string {
	return map[string]string{
		"clean":               clean,
		"byte order mark":     "\ufeff" + clean,
		"CRLF":                replaced("\n", "\r\n"),
		"no last line feed":   strings.TrimSpace(clean),
		"UTF-16 LE":           utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 BE":           utf16(unicode.BigEndian, unicode.UseBOM),
		"letter case of keys": replaced("Type", "type", "token =", "TOKEN =", "cpu_request", `"CPU_Request"`),
		"letter case that differs between headers": replaced(
			"[[runners]]", "[[Runners]]", "[runners.kubernetes]", "[RUNNERS.Kubernetes]"),
		"dotted keys":              replaced("[runners.cache]\nPath", "cache.Path", "[runners.kubernetes.pod_labels]\n", "pod_labels."),
		"numbers for strings":      replaced(`"0.50"`, "0.50", `"1.10"`, "1.10"),
		"strings for other types":  replaced("600", `"600"`, "false", `"false"`),
		"an integer for a number":  replaced("2.0", "2"),
		"nanoseconds, as of old":   replaced(`"5m"`, "300000000000"),
		"one pull policy":          replaced(`["if-not-present"]`, `"if-not-present"`),
		"Kubernetes' own spelling": replaced("if-not-present", "IfNotPresent", `"s3"`, `"S3"`, `"kubernetes"`, `"Kubernetes"`),
		"an empty pull policy":     replaced("privileged", `allowed_pull_policies = [""]`+"\nprivileged"),
		"space around the token":   replaced("-0001", `-0001\n`),
		"what upstream's register adds": clean + "[runners.cache.gcs]\n[runners.referees]\n[runners.custom_build_dir]\n" +
			"[runners.kubernetes.volumes]\n[session_server]\n",
		"other executors' keys": clean + "[runners.docker]\nimage = \"alpine\"\n[runners.autoscaler]\n[runners.machine]\nIdleCount = 1\n",
		"inline tables": `concurrent = 4
runners = [{name = "büro", url = "https://gitlab.example.com", Token = "glrt-first-token-0001", executor = "kubernetes", ` +
			`pre_build_script = "echo one\necho two\n", cache = {Path = "ci"}, kubernetes = {cpu_request = 0.50, ` +
			`pull_policy = "if-not-present", poll_timeout = 600, privileged = false, pod_labels = {Version = 1.10}, ` +
			`autoscaler.policy = [{idle_time = "5m", scale_factor = 2}]}}]`,
	}
}

func TestFilesAsPeopleSaveThemReadLikeACleanOne(t *testing.T) {
	for name, text := range savedForms() {
		t.Run(name, func(t *testing.T) {
			loaded, err := Load(writeFile(t, text))
			require.NoError(t, err)
			assert.Equal(t, cleanConfig(), loaded.Config)
			assert.Empty(t, loaded.Warnings)
		})
	}
}

func faultsOf(t *testing.T, text string) []string {
	t.Helper()
	_, err := Parse("config.toml", []byte(text))
	invalid, ok := errors.AsType[*Error](err)
	require.True(t, ok, "want faults, got %v", err)
	return texts(invalid.Faults)
}

func texts(problems []Problem) (all []string) {
	for _, problem := range problems {
		all = append(all, problem.String())
	}
	return all
}

func TestFaults(t *testing.T) {
	const k, pool = head + "[runners.kubernetes]\n", head + "[runners.kubernetes.autoscaler]\n"
	const policy, reaper = head + "[[runners.kubernetes.autoscaler.policy]]\n", head + "[runners.kubernetes.reaper]\n"
	const patch = head + "[[runners.kubernetes.pod_spec]]\n"

	for _, tc := range []struct{ text, where, what string }{
		{"concurrent = 0", "line 1: concurrent:", "must be above 0"},
		{"concurrent = 99999999999", "line 1: concurrent:", "out of range"},
		{`log_level = "loud"`, "line 1: log_level:", "not one of debug"},
		{`log_format = "xml"`, "line 1: log_format:", "not one of runner, text, json"},
		{`listen_address = ":99999"`, "line 1: listen_address:", "not an address"},
		{`labels = {a = "b"}`, "line 1: labels.a:", "3 to 65"},
		{"[runners]\nname = 'x'", "line 1: runners:", "[[runners]], in double brackets"},
		{"[[runners]]\ntoken = 't'\nexecutor = 'kubernetes'", "line 1: runners[0].url:", "is missing"},
		{"[[runners]]\ntoken = 't'\nurl = 'http://a'", "line 1: runners[0].executor:", "is missing"},
		{"[[runners]]\nurl = 'gitlab.com'", "line 2: runners[0].url:", "not an http or https address"},
		{strings.Replace(head, "first-", "first ", 1), "line 4: runners[0].token:", "holds a space"},
		{strings.Replace(head, "kubernetes", "kubernets", 1), "line 5: runners[0].executor:", "did you mean kubernetes?"},
		{"```toml\n" + head, "line 1: not valid TOML:", "Markdown fence"},
		{head + `environment = "A=secret"`, "line 6: runners[0].environment:", "is a string where a list belongs"},
		{head + "[[runners.kubernetes]]", "line 6: runners[0].kubernetes:", "single brackets"},
		{head + "[runners.cache]\nType = 'ftp'", "line 7: runners[0].cache.Type:", "not one of s3"},
		{k + `cpu_request = "2 cores"`, "line 7: runners[0].kubernetes.cpu_request:", `"2 cores" is not a quantity`},
		{k + `helper_memory_limit = "1GB"`, "line 7: runners[0].kubernetes.helper_memory_limit:", "not a quantity"},
		{k + `cpu_limit = "-1"`, "line 7: runners[0].kubernetes.cpu_limit:", "not a quantity"},
		{k + `cpu_limit = "1e999999999"`, "line 7: runners[0].kubernetes.cpu_limit:", "not a quantity"},
		{k + `image = ["a"]`, "line 7: runners[0].kubernetes.image:", "is a list where a string belongs"},
		{k + `namespace = "CI"`, "line 7: runners[0].kubernetes.namespace:", "lower-case"},
		{k + `poll_timeout = "10m"`, "line 7: runners[0].kubernetes.poll_timeout:", "has a unit"},
		{k + `privileged = "yes"`, "line 7: runners[0].kubernetes.privileged:", "neither true nor false"},
		{k + `pull_policy = ["always", "sometimes"]`, "line 7: runners[0].kubernetes.pull_policy[1]:", "not one of always"},
		{k + `namespace_overwrite_allowed = "ci-("`, "line 7: runners[0].kubernetes.namespace_overwrite_allowed:", "missing closing )"},
		{k + `allowed_images = ["ruby:["]`, "line 7: runners[0].kubernetes.allowed_images[0]:", "not a valid pattern"},
		{k + `pod_labels = {"a b" = "$CI_JOB_ID"}`, `line 7: runners[0].kubernetes.pod_labels."a b":`, "not a valid label key"},
		{k + `pod_labels.app.name = "x"`, "line 7: runners[0].kubernetes.pod_labels.app:", "put a key that has dots in quotes"},
		{k + `running_pod_annotations = {"a/b/c" = ""}`, `line 7: runners[0].kubernetes.running_pod_annotations."a/b/c":`, "not a valid annotation key"},
		{k + `pod_annotations = {a = "` + strings.Repeat("x", 256<<10) + `"}`, "line 7: runners[0].kubernetes.pod_annotations:", "Kubernetes allows 262144"},
		{k + `node_tolerations = {ci = "true"}`, "line 7: runners[0].kubernetes.node_tolerations.ci:", "not an effect"},
		{k + `host_aliases = [{ip = "db"}]`, "line 7: runners[0].kubernetes.host_aliases[0].ip:", "not an IP address"},
		{head + "[runners.kubernetes.node_selector]\npoll_timeout = 600", "line 7: runners[0].kubernetes.node_selector.poll_timeout:", "move it above that header"},
		{pool + `pause_pod_labels = {team = "a b"}`, "line 7: runners[0].kubernetes.autoscaler.pause_pod_labels.team:", "not a valid label value"},
		{pool + `pause_pod_labels = {job = "$CI_JOB_ID"}`, "line 7: runners[0].kubernetes.autoscaler.pause_pod_labels.job:", "job variables are not expanded"},
		{pool + `prepull_images = ["alpine", "Go lang"]`, "line 7: runners[0].kubernetes.autoscaler.prepull_images[1]:", "not an image's name"},
		{pool + `prepull_images = ["$CI_REGISTRY/app"]`, "line 7: runners[0].kubernetes.autoscaler.prepull_images[0]:", "variables are not expanded"},
		{pool + "prepull_images = [" + strings.Repeat("'a',", 101) + "]", "line 7: runners[0].kubernetes.autoscaler.prepull_images:", "the limit is 100"},
		{pool + "prepull_recent = 51", "line 7: runners[0].kubernetes.autoscaler.prepull_recent:", "the limit is 50"},
		{pool + "prepull_recent = -1", "line 7: runners[0].kubernetes.autoscaler.prepull_recent:", "may not be negative"},
		{policy + "idle_count = -1", "line 7: runners[0].kubernetes.autoscaler.policy[0].idle_count:", "may not be negative"},
		{policy + "scale_factor = nan", "line 7: runners[0].kubernetes.autoscaler.policy[0].scale_factor:", "not a number"},
		{policy + "idle_time = 300", "line 7: runners[0].kubernetes.autoscaler.policy[0].idle_time:", `300 has no unit; write a duration such as "300s"`},
		{policy + `idle_time = "300"`, "line 7: runners[0].kubernetes.autoscaler.policy[0].idle_time:", "has no unit"},
		{policy + `periods = ["* 25 * * *"]`, "line 7: runners[0].kubernetes.autoscaler.policy[0].periods[0]:", "25"},
		{policy + `periods = [""]`, "line 7: runners[0].kubernetes.autoscaler.policy[0].periods[0]:", "it has 0 fields"},
		{policy + `timezone = "Mars/Olympus"`, "line 7: runners[0].kubernetes.autoscaler.policy[0].timezone:", "Mars/Olympus"},
		{head + "[runners.kubernetes]\nkeep_failed_pods_max = 0", "line 7: runners[0].kubernetes.keep_failed_pods_max:", "must be above 0"},
		{reaper + `busy_max_age = "2d"`, "line 7: runners[0].kubernetes.reaper.busy_max_age:", "the units are s, m and h"},
		{reaper + `busy_max_age = "1m"`, "line 7: runners[0].kubernetes.reaper.busy_max_age:", "below idle_max_age (10m0s)"},
		{reaper + `interval = "0s"`, "line 7: runners[0].kubernetes.reaper.interval:", "must be above 0"},
		{patch + "patch = 'a: b'\npatch_path = 'p'", "line 6: runners[0].kubernetes.pod_spec[0]:", "both patch and patch_path"},
		{patch + "patch = 'a: [b'", "line 7: runners[0].kubernetes.pod_spec[0].patch:", "neither YAML nor JSON"},
		{patch + "patch = '[{op: remove, path: /a}]'", "line 7: runners[0].kubernetes.pod_spec[0].patch:", `needs patch_type = "json"`},
		{patch + "patch = 'a: b'\npatch_type = 'json'", "line 7: runners[0].kubernetes.pod_spec[0].patch:", "not a list of operations"},
		{head + "Name = 'again'", "line 6: not valid TOML:", "already been defined"},
		{head + "builds_dir = “/b”", "line 6: not valid TOML:", "typographic quotes"},
		{k + `karpenter.sh/do-not-disrupt = "true"`, "line 7: not valid TOML:", `put the key in quotes: "karpenter.sh/do-not-disrupt"`},
		{k + "namespace = {{ .Release.Namespace }}", "line 7: not valid TOML:", "Helm template"},
		{head + "builds_dir = '/b\xfcro'", "line 6:", "save the file as UTF-8"},
		{utf16(unicode.LittleEndian, unicode.IgnoreBOM), "line 1:", "save the file as UTF-8"},
		{"a" + strings.Repeat(".a", 100_000) + " = 1", "line 1:", "limit of 32 levels"},
		{strings.Repeat("[[runners]]\n", 1001), "line 1: runners:", "the limit is 1000"},
		{"a = " + strings.Repeat("[", 1_000_000), "line 1:", "limit of 32 levels"},
	} {
		t.Run(tc.where+tc.what, func(t *testing.T) {
			faults := faultsOf(t, tc.text)
			require.Len(t, faults, 1)
			assert.True(t, strings.HasPrefix(faults[0], tc.where), faults[0])
			assert.Contains(t, faults[0], tc.what)
			assert.NotContains(t, faults[0], "secret")
			assert.NotContains(t, faults[0], "token-0001")
		})
	}
}

func TestEveryFaultIsReportedAtOnceInTheOrderOfTheFile(t *testing.T) {
	second := strings.Replace(head, "first", "second", 1)
	_, err := Parse("config.toml", []byte("concurrent = -1\n"+head+"limit = 'x'\n"+second+"[runners.kubernetes]\nprivileged = 2\ndns_policy = 'x'"))
	assert.EqualError(t, err, `config.toml has 4 faults:
  line 1: concurrent: is -1, but must be above 0
  line 7: runners[0].limit: "x" is not a whole number
  line 14: runners[1].kubernetes.privileged: "2" is neither true nor false
  line 15: runners[1].kubernetes.dns_policy: "x" is not one of none, default, cluster-first, cluster-first-with-host-net`)
}

func TestAFloodOfFaultsIsCutShortAndHidesNone(t *testing.T) {
	flood := "environment = [" + strings.Repeat("[],", maxProblems+5) + "]\n"
	faults := faultsOf(t, head+flood)
	assert.Equal(t, []string{"and 5 more"}, faults[maxProblems:])

	faults = faultsOf(t, "[[runners]]\nexecutor = 'docker'\n"+flood+head+"limit = 'x'")
	assert.Equal(t, []string{`line 9: runners[1].limit: "x" is not a whole number`}, faults)
}

func TestAPendingMaxAgeThatCutsTheWaitShortIsAWarning(t *testing.T) {
	for name, tc := range map[string]struct{ settings, want string }{
		"below the default poll_timeout": {
			settings: "reaper.pending_max_age = '1m'",
			want:     "line 7: runners[0].kubernetes.reaper.pending_max_age: 1m0s is below poll_timeout (3m0s)",
		},
		"the default is below poll_timeout": {
			settings: "reaper = {}\npoll_timeout = 90000", want: "24h0m0s is below poll_timeout (25h0m0s)",
		},
		"equal":     {settings: "reaper.pending_max_age = '3m'", want: ""},
		"a dry run": {settings: "reaper = {pending_max_age = '1m', dry_run = true}", want: ""},
	} {
		t.Run(name, func(t *testing.T) {
			loaded, err := Parse("", []byte(head+"[runners.kubernetes]\n"+tc.settings))
			require.NoError(t, err)
			warnings := strings.Join(texts(loaded.Warnings), "\n")
			assert.Contains(t, warnings, tc.want)
			assert.Equal(t, tc.want == "", warnings == "")
		})
	}
}

func TestWarnings(t *testing.T) {
	const k = head + "[runners.kubernetes]\n"
	for text, want := range map[string]string{
		k + `cpu_reqest = "1"`:                  "line 7: runners[0].kubernetes.cpu_reqest: unknown key, ignored; did you mean cpu_request?",
		k + `nodeSelector = {a = "b"}`:          "line 7: runners[0].kubernetes.nodeSelector: unknown key, ignored; did you mean node_selector?",
		k + `colour = "red"`:                    "line 7: runners[0].kubernetes.colour: unknown key, ignored",
		k + `concurrent = 5`:                    "line 7: runners[0].kubernetes.concurrent: unknown key, ignored; concurrent belongs at the top of the file, above the first table",
		k + `output_limit = 5`:                  "line 7: runners[0].kubernetes.output_limit: unknown key, ignored; output_limit belongs in [[runners]]",
		k + `terminationGracePeriodSeconds = 5`: "line 7: runners[0].kubernetes.terminationGracePeriodSeconds: unknown key, ignored; did you mean pod_termination_grace_period_seconds?",
		head + `namespace = "ci"`:               "line 6: runners[0].namespace: unknown key, ignored; namespace belongs in [runners.kubernetes]",
		head + "[runners.reaper]":               "line 6: runners[0].reaper: unknown key, ignored; did you mean [runners.kubernetes.reaper]?",
		k + "[runners.kubernetes.pause_pod_labels]\na = 'b'": "line 7: runners[0].kubernetes.pause_pod_labels: unknown key, ignored; " +
			"did you mean [runners.kubernetes.autoscaler.pause_pod_labels]?",
		head + "[runners.autoscaler]\nmax_pause_pods = 1": "line 6: runners[0].autoscaler: configures other executors; pause pods are set in [runners.kubernetes.autoscaler]",
		k + "[runners.kubernetes.pod_labels]\ncpu_request = '1'": "line 8: runners[0].kubernetes.pod_labels.cpu_request: is a setting of [runners.kubernetes], " +
			"but stands below the header [runners.kubernetes.pod_labels]; move it above that header",
		k + "cpu_request = '2'\ncpu_limit = '500m'":                                             "line 7: runners[0].kubernetes.cpu_request: 2 is above cpu_limit (500m); Kubernetes refuses such a pod",
		"[session_server]\nlisten_address = ':8093'":                                            "line 1: session_server: offers no web terminal: \":8093\" is no address that GitLab could reach; set advertise_address, as in \"runner.example.com:8093\"",
		"[session_server]\nsession_timeout = 1800\n[experimental.usage_logger]\nenabled = true": "line 3: experimental: has no effect: there is no usage logger",
		k + "suspend_pvc_size = '1Gi'":                                                          "line 7: runners[0].kubernetes.suspend_pvc_size: has no effect: environments cannot be suspended",
		head + "environment = ['FF_USE_JOB_ROUTER=1']":                                          "line 6: runners[0].environment[0]: FF_USE_JOB_ROUTER has no effect: jobs are always asked of GitLab itself",
		head + "feature_flags = {FF_TIMESTAMP = true, FF_CONCRETE = false}": "line 6: runners[0].feature_flags.FF_TIMESTAMP: " +
			"unknown feature flag, ignored; did you mean FF_TIMESTAMPS?",
		head + "pre_clone_script = 'true'": "line 6: runners[0].pre_clone_script: unknown key, ignored; it is now named pre_get_sources_script",
		head + head:                        "line 9: runners[1].token: an earlier entry has the same token, so this one is skipped; was the runner registered twice?",
	} {
		t.Run(want, func(t *testing.T) {
			loaded, err := Parse("config.toml", []byte(text))
			require.NoError(t, err)
			assert.Equal(t, []string{want}, texts(loaded.Warnings))
			assert.Equal(t, strings.Contains(want, "unknown key"), loaded.Warnings[0].Unknown)
		})
	}
}

func TestEntriesThatCannotRunAreSkippedWithOneWarning(t *testing.T) {
	for want, entry := range map[string]string{
		`the executor "docker" is not supported`: "token = 't'\nexecutor = 'docker'\nlimit = 'many'\ncolour = 1",
		`the shell "pwsh" is not supported`:      "token = 't'\nshell = 'pwsh'",
		"Windows pods are not supported":         "token = 't'\nkubernetes.node_selector.'kubernetes.io/os' = 'windows'",
		"has no token":                           "kubernetes.namespace = 'ci'",
		`"$NO_SUCH_TOKEN" expands to nothing`:    "token = '$NO_SUCH_TOKEN'",
	} {
		t.Run(want, func(t *testing.T) {
			loaded, err := Parse("config.toml", []byte("[[runners]]\n"+entry+"\n"+head))
			require.NoError(t, err)
			require.Len(t, loaded.All, 2)
			assert.Equal(t, loaded.All[1:], loaded.Config.Runners)
			require.Len(t, loaded.Warnings, 1)
			assert.Contains(t, loaded.Warnings[0].Message, want)
		})
	}
}

func TestOnlyURLAndTokenExpandVariables(t *testing.T) {
	t.Setenv("HOST", "gitlab.example.com")
	t.Setenv("TOKEN", "glrt-from-a-secret\n")
	loaded, err := Parse("", []byte("[[runners]]\nname = '$HOST'\nurl = 'https://${HOST}'\ntoken = '$TOKEN'\nexecutor = 'kubernetes'"))
	require.NoError(t, err)
	want := &common.RunnerConfig{Name: "$HOST", URL: "https://gitlab.example.com", Token: "glrt-from-a-secret", Executor: "kubernetes"}
	assert.Equal(t, want, loaded.Config.Runners[0])
}

func TestAnEmptyListOrTableDiffersFromNone(t *testing.T) {
	loaded, err := Parse("", []byte(head+"[runners.kubernetes.reaper]\n[runners.kubernetes.build_container_security_context.capabilities]\ndrop = []"))
	require.NoError(t, err)
	k := loaded.Config.Runners[0].Kubernetes
	assert.NotNil(t, k.Reaper)
	assert.Equal(t, &common.KubernetesContainerCapabilities{Drop: []string{}}, k.BuildContainerSecurityContext.Capabilities)
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.toml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestLoadRefusesWhatIsNoConfigFile(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "config.toml"))
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "gitlab-runner register")

	_, err = Load(t.TempDir())
	assert.ErrorContains(t, err, "is a directory")

	_, err = Load(writeFile(t, strings.Repeat("#", textfile.MaxSize+1)))
	assert.ErrorContains(t, err, "limit of 4 MiB")
}

func TestDigestFollowsAConfigMapsSwap(t *testing.T) {
	// The kubelet points ..data at a new folder. Here the new file is also the older, and has the same size.
	dir := t.TempDir()
	next, first := writeFile(t, "concurrent = 2"), writeFile(t, "concurrent = 1")
	path := filepath.Join(dir, "config.toml")
	require.NoError(t, os.Symlink(filepath.Dir(first), filepath.Join(dir, "..data")))
	require.NoError(t, os.Symlink("..data/config.toml", path))
	before, err := Load(path)
	require.NoError(t, err)

	require.NoError(t, os.Symlink(filepath.Dir(next), filepath.Join(dir, "..data_tmp")))
	require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	digest, err := Digest(path)
	require.NoError(t, err)
	after, err := Load(path)
	require.NoError(t, err)

	assert.NotEqual(t, before.Digest, digest)
	assert.Equal(t, after.Digest, digest)
	assert.Equal(t, 2, after.Config.Concurrent)
}

func TestInertFlagsAreThoseChangedToNoEffect(t *testing.T) {
	on := map[string]bool{"FF_USE_JOB_ROUTER": true, "FF_SCRIPT_SECTIONS": true}
	inert := InertFlags(func(name string) bool { return on[name] || flagDefaults()[name] })
	assert.Equal(t, []Unsupported{{"FF_USE_JOB_ROUTER", "jobs are always asked of GitLab itself"}}, inert)
}

func FuzzParse(f *testing.F) {
	for _, text := range savedForms() {
		f.Add([]byte(text))
	}
	for _, text := range []string{`"" = 1`, `[""]`, `a = {"" = [{}], b = []}`, `"\u0052unners" = [1]`, "[[runners]]\n[[runners.runners]]\n[runners]"} {
		f.Add([]byte(text))
	}
	f.Add([]byte(head + "cache.Type = 'x'\nkubernetes = {pod_labels = 1, autoscaler.policy = [{idle_time = 3}]}\n" + head + "limit = []"))
	f.Fuzz(func(t *testing.T, data []byte) {
		loaded, err := parseUpTo(EntryRefused, "fuzz", data)
		if err != nil {
			require.NotEmpty(t, err.(*Error).Faults) //nolint:errorlint // Parse returns no other error.
			return
		}
		// Whatever loads can be saved, and then loads the same.
		doc, err := parse("fuzz", data)
		require.NoError(t, err)
		doc.decodeUnchecked()
		saved, err := encode(doc.values)
		require.NoError(t, err)
		again, err := parseUpTo(EntryRefused, "saved", []byte(saved))
		require.NoError(t, err, saved)
		require.Len(t, again.All, len(loaded.All))
		for i, entry := range loaded.Entries {
			assert.Equal(t, entry.Faults.Worst(), again.Entries[i].Faults.Worst(), saved)
		}
		assert.Equal(t, loaded.Config.Concurrent, again.Config.Concurrent)
	})
}

func BenchmarkParse(b *testing.B) {
	for b.Loop() {
		_, err := Parse("", []byte(clean))
		require.NoError(b, err)
	}
}

func TestAValueWithoutQuotesIsNotRepeated(t *testing.T) {
	for _, secret := range []string{"hushHush", "glrt-hush", "0123456", "123456789012345678901234", "1234-56", "12e"} {
		faults := faultsOf(t, "[[runners]]\ntoken = "+secret+"\n")
		assert.Equal(t, []string{"line 2: not valid TOML: the value needs quotes, or is a number or date that cannot be read"}, faults, secret)
	}
}
