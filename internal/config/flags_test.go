package config

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/common"
)

func entryFrom(t *testing.T, env map[string]string, args ...string) (*Entry, error) {
	t.Helper()
	for _, s := range runnerSchema().descendants() {
		if name := s.envName(); name != "" {
			t.Setenv(name, env[name])
		}
	}
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	set.Usage = func() {}
	flags := BindRunnerFlags(set)
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	return flags.Entry()
}

func TestEverySettingIsDeclaredInFull(t *testing.T) {
	names := map[string]string{}
	for _, s := range schema().descendants() {
		assert.NotEmpty(t, s.key, "%s has no toml tag", s.field.Name)
		if !s.isTable() {
			assert.True(t, strings.HasSuffix(s.help(), "."), "%s needs a sentence of help", s.path)
		}
		if check := s.tag("check"); check != "" && check != "any" && check != "positive" {
			assert.True(t, textChecks[check] != nil || entryChecks[check] != nil, "%s names an unknown check", s.path)
		}
		if name := s.envName(); name != "" && !s.isTable() {
			assert.Empty(t, names[name], "%s has the variable of another setting", s.path)
			names[name] = s.path
		}
	}
}

func TestFlagsAndVariables(t *testing.T) {
	entry, err := entryFrom(t, map[string]string{
		"CI_SERVER_URL":                       "https://gitlab.example.com",
		"RUNNER_LIMIT":                        "2",
		"RUNNER_OUTPUT_LIMIT":                 "not a number, but the flag wins",
		"RUNNER_ENV":                          "A=1,B=2",
		"KUBERNETES_NAMESPACE":                "from-env",
		"KUBERNETES_PULL_POLICY":              "never, always",
		"KUBERNETES_NODE_SELECTOR":            "zone:a",
		"KUBERNETES_CAP_ADD":                  "KILL",
		"KUBERNETES_REQUEST_RETRY_LIMIT":      "9",
		"CACHE_S3_SECRET_KEY":                 "s3cr:et",
		"CACHE_MAXIMUM_UPLOADED_ARCHIVE_SIZE": "8000000000",
	},
		"--description", "one", "--output-limit", "10", "--kubernetes-namespace", "ci",
		"--cache-shared", "--cache-s3-role-arn", "arn", "--custom_build_dir-enabled", "false",
		"--feature-flags", "FF_TIMESTAMPS:false", "--feature-flags", "FF_SCRIPT_SECTIONS",
		"--kubernetes-privileged", "true", "--kubernetes-cleanup_resources_timeout", "1m",
		"--kubernetes-cap-add", "CHOWN", "--kubernetes-cap-add", "FOWNER", "--kubernetes-node-selector", "arch:arm64",
		"--kubernetes-build_container_security_context-seccomp_profile-type", "RuntimeDefault",
		"--kubernetes-host_aliases", `[{"ip": "10.0.0.1", "hostnames": ["db"]}]`,
		"--kubernetes-pause-pod-labels", "team:ci", "--kubernetes-pause-pod-annotations", "link:https://example.com",
		"--kubernetes-prepull-images", "golang:1.26", "--kubernetes-prepull-images", "postgres:17", "--kubernetes-prepull-recent", "5",
		"--kubernetes-running-pod-annotations", "karpenter.sh/do-not-disrupt:true",
	)
	require.NoError(t, err)
	checked, warnings, err := entry.Runner()
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Equal(t, &common.RunnerConfig{
		Name: "one", URL: "https://gitlab.example.com", Limit: 2, OutputLimit: 10, Environment: []string{"A=1,B=2"},
		FeatureFlags:   map[string]bool{"FF_TIMESTAMPS": false, "FF_SCRIPT_SECTIONS": true},
		CustomBuildDir: common.CustomBuildDir{Enabled: new(false)},
		Cache:          common.CacheConfig{Shared: true, MaxUploadedArchiveSize: 8e9, S3: common.CacheS3Config{SecretKey: "s3cr:et", RoleARN: "arn"}},
		Kubernetes: common.KubernetesConfig{
			Namespace: "ci", PullPolicy: []string{"never", "always"}, RetryLimit: 9, Privileged: new(true),
			CleanupResourcesTimeout: time.Minute, CapAdd: []string{"KILL", "CHOWN", "FOWNER"},
			NodeSelector:          map[string]string{"zone": "a", "arch": "arm64"},
			RunningPodAnnotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"},
			HostAliases:           []common.KubernetesHostAlias{{IP: "10.0.0.1", Hostnames: []string{"db"}}},
			BuildContainerSecurityContext: common.KubernetesContainerSecurityContext{
				SeccompProfile: &common.KubernetesSecurityProfile{Type: "RuntimeDefault"},
			},
			Autoscaler: &common.KubernetesAutoscalerConfig{
				PausePodLabels:      map[string]string{"team": "ci"},
				PausePodAnnotations: map[string]string{"link": "https://example.com"},
				PrepullImages:       []string{"golang:1.26", "postgres:17"},
				PrepullRecent:       5,
			},
		},
	}, checked.Runner)
	assert.Empty(t, checked.Faults)
}

func TestEmptyVariablesAreUnset(t *testing.T) {
	entry, err := entryFrom(t, nil)
	require.NoError(t, err)
	assert.Empty(t, entry.values)
}

func TestABadValueNamesItsFlagOrVariable(t *testing.T) {
	_, err := entryFrom(t, map[string]string{"KUBERNETES_POLL_TIMEOUT": "soon", "KUBERNETES_CPU_LIMIT": "lots"})
	assert.ErrorContains(t, err, `$KUBERNETES_POLL_TIMEOUT: "soon" is not a whole number`)
	assert.ErrorContains(t, err, `$KUBERNETES_CPU_LIMIT: "lots" is not a quantity`)

	for flag, want := range map[string]string{
		"--kubernetes-pause-pod-labels=team=ci":  "write key:value",
		"--kubernetes-pause-pod-labels=team:a b": "not a valid label value",
		"--kubernetes-host-aliases={":            "not a JSON list",
		"--prepare-timeout=30":                   "has no unit",
	} {
		t.Run(flag, func(t *testing.T) {
			_, err := entryFrom(t, nil, flag)
			name, _, _ := strings.Cut(flag, "=")
			assert.ErrorContains(t, err, name)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestFlagsCannotMakeARunnerThatIsNotServed(t *testing.T) {
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags := BindRunnerFlags(set)
	require.NoError(t, set.Parse([]string{"--executor", "kubernetes", "--shell", "pwsh"}))
	_, _, err := flags.Runner()
	assert.ErrorContains(t, err, `the shell "pwsh" is not supported`)
}

func TestTemplateFillsWhatFlagsLeaveOpen(t *testing.T) {
	entry, err := entryFrom(t, nil, "--env", "A=flag", "--limit", "0", "--kubernetes-namespace", "flag",
		"--kubernetes-pod-labels", "both:flag", "--kubernetes-pod-labels", "empty:")
	require.NoError(t, err)
	warnings, err := entry.MergeTemplate(writeFile(t, `concurrent = 9
[[Runners]]
token = "glrt-of-the-template"
url = "$GITLAB"
limit = 3
environment = ["B=template"]
Future = {key = 1}
[runners.Kubernetes]
namespace = "template"
cpu_request = 1.50
pod_labels = {both = "template", own = "template", empty = "template"}
[runners.kubernetes.reaper]`))
	require.NoError(t, err)

	assert.Equal(t, table{
		"url": "$GITLAB", "limit": int64(3), "environment": []any{"A=flag"}, "Future": table{"key": int64(1)},
		"kubernetes": table{
			"namespace": "flag", "cpu_request": "1.50", "reaper": table{},
			"pod_labels": table{"both": "flag", "own": "template", "empty": ""},
		},
	}, entry.values)
	assert.Equal(t, []string{
		"line 1: concurrent: is outside [[runners]], so register does not take it from a template",
		"line 5: runners[0].limit: is taken from the template, which beats a flag or variable that says 0",
	}, texts(warnings))
}

func TestTemplateFaults(t *testing.T) {
	for name, tc := range map[string]struct{ text, want string }{
		"no entry":        {text: "", want: "exactly one [[runners]] table, and this has 0"},
		"two entries":     {text: "[[runners]]\n[[runners]]", want: "exactly one [[runners]] table, and this has 2"},
		"single brackets": {text: "[runners.kubernetes]", want: "line 1: runners: is a list of tables"},
		"a string for a table": {
			text: "[[runners]]\ncache = 's3'", want: "line 2: runners[0].cache: is a string where a table belongs",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := (&Entry{values: table{"cache": table{"Shared": true}}}).MergeTemplate(writeFile(t, tc.text))
			assert.ErrorContains(t, err, tc.want)
		})
	}
}

func TestWrongValuesInFlagsAndTemplates(t *testing.T) {
	for name, tc := range map[string]struct {
		env      map[string]string
		args     []string
		template string
		// The entry has the fault, or is refused with the error, or has neither.
		fault, wantErr string
	}{
		"a variable that turns the cache off": {env: map[string]string{"CACHE_TYPE": "empty_dir"}, fault: `cache.Type: "empty_dir" is not`},
		"a flag that is ignored":              {args: []string{"--kubernetes-dns-policy", "near"}, fault: `kubernetes.dns_policy: "near" is not`},
		"a number beyond 32 bits":             {args: []string{"--output-limit", "99999999999"}, fault: "output_limit: 99999999999 is out of range"},
		"a template's value has its line":     {template: "[runners.cache]\nType = 'nfs'", fault: `line 3: cache.Type: "nfs" is not`},
		"a flag's value has no line": {
			args: []string{"--cache-type", "tape"}, template: "[runners.cache]\nType = 's3'", fault: `cache.Type: "tape" is not`,
		},
		"a flag replaces a template's wrong value": {args: []string{"--kubernetes-namespace", "ci"}, template: "kubernetes.namespace = 'CI'"},
		"a template's wrong guard":                 {template: "kubernetes.namespace = 'CI'", wantErr: "config.toml: line 2: kubernetes.namespace:"},
		"a template's wrong type":                  {template: "limit = 'ten'", wantErr: "config.toml: line 2: limit:"},
	} {
		t.Run(name, func(t *testing.T) {
			entry, err := entryFrom(t, tc.env, tc.args...)
			require.NoError(t, err)
			_, err = entry.MergeTemplate(writeFile(t, "[[runners]]\n"+tc.template))
			require.NoError(t, err)

			checked, _, err := entry.Runner()
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			faults := strings.Join(texts(checked.Faults), "\n")
			assert.True(t, strings.HasPrefix(faults, tc.fault), faults)
			assert.Equal(t, tc.fault == "", faults == "", faults)
		})
	}
}
