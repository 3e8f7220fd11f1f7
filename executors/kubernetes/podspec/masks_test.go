package podspec

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// trace is in each part of every planted value, so that one that was cut, split or escaped is found too.
const trace = "zq"

func masked(values ...string) change {
	var list spec.Variables
	for i, value := range values {
		list = append(list, spec.Variable{Key: fmt.Sprint("SECRET", i), Value: value, Masked: true, Raw: true})
	}
	return with(list...)
}

func raw(key, value string) change {
	return with(spec.Variable{Key: key, Value: value, Public: true, Raw: true})
}

func asUser(user string) spec.Image {
	return spec.Image{Name: "a", Options: map[string]map[string]spec.Scalar{"kubernetes": {"user": spec.Scalar(user)}}}
}

// readable returns all of a plan but its Secret's data.
func readable(t *testing.T, plan *Plan) string {
	t.Helper()
	open := *plan
	open.Secret = nil
	return asYAML(t, open)
}

func TestAMaskedValueShowsNowhereInAPlanOrItsMessages(t *testing.T) {
	const guards = `pod_disruption_budget = true
pod_labels_overwrite_allowed = "^a="
pod_annotations_overwrite_allowed = "="
node_selector_overwrite_allowed = ".*"
node_tolerations_overwrite_allowed = ".*"
namespace_overwrite_allowed = "^ci-"
service_account_overwrite_allowed = ".*"
cpu_limit_overwrite_max_allowed = "1"
allowed_images = ["a", "alpine:3"]
allowed_services = ["a"]
`
	ports := []spec.Port{{Number: 80}}
	service := func(edit func(*spec.Image)) change {
		s := spec.Image{Name: "a"}
		edit(&s)
		return beside(s)
	}
	// The padding puts the value across the place where a message is cut.
	pad := strings.Repeat("x", 195)

	for valueName, secret := range map[string]string{
		"a valid name":    "zqzq-zqzq-zqzq",
		"with quotes":     `zq"zq\zq'zqé`,
		"with separators": "zq:zq=zq,zq zq/zq",
		"with dollars":    "zq$zq$$zq$(zq)",
		"of many lines":   "zqzq\nzqzq\nzqzq",
		"too long":        strings.Repeat("zq", 200),
	} {
		for place, tc := range map[string]struct {
			keys    string
			plant   change
			refused string
		}{
			"a service's command":          {plant: service(func(s *spec.Image) { s.Command = []string{"--password=" + secret} })},
			"a service's entrypoint":       {plant: service(func(s *spec.Image) { s.Entrypoint = []string{"sh", "-c", "x=$(login " + secret + ")"} })},
			"a command with no entrypoint": {plant: service(func(s *spec.Image) { s.Entrypoint, s.Command = []string{""}, []string{"a", secret} })},
			"a service's variable":         {plant: service(func(s *spec.Image) { s.Variables = spec.ParseEnvironment([]string{"V=a" + secret}) })},
			"a service's alias with ports": {plant: service(func(s *spec.Image) { s.Alias, s.Ports = "$SECRET0", ports })},
			"a service's user":             {plant: beside(asUser("$SECRET0"))},
			"the image's entrypoint":       {plant: image(spec.Image{Name: "a", Entrypoint: []string{"env", "P=" + secret}})},
			"the image's shell":            {plant: image(spec.Image{Name: "a", Entrypoint: []string{"/" + secret + "/sh", "-c", `exec "$@"`}})},
			"the image's alias":            {plant: image(spec.Image{Name: "a", Alias: secret, Ports: ports})},
			"the image's user":             {plant: image(asUser(pad + "$SECRET0"))},
			"an overruled user":            {keys: "pod_security_context = {run_as_user = 1, run_as_group = 1}", plant: image(asUser("$SECRET0"))},
			"a public variable":            {plant: public("V=a" + secret)},
			"the clone path": {plant: func(p *spec.Payload) {
				public("GIT_CLONE_PATH=/builds/$SECRET0")(p)
				with(spec.Variable{Key: "F", Public: true, File: true})(p)
			}},
			"the job's name":      {plant: func(p *spec.Payload) { p.Info.Name = "deploy [" + secret + "]" }},
			"the project's name":  {plant: func(p *spec.Payload) { p.Info.ProjectName = secret }},
			"the ref and commits": {plant: func(p *spec.Payload) { p.Git.Ref, p.Git.SHA, p.Git.BeforeSHA = secret, secret, secret }},
			"the project's group": {plant: func(p *spec.Payload) {
				for _, key := range []string{"CI_PROJECT_NAMESPACE", "CI_PROJECT_NAMESPACE_ID", "CI_PROJECT_ROOT_NAMESPACE"} {
					raw(key, secret)(p)
				}
			}},
			"the operator's label":              {keys: `pod_labels = {a = "x-$SECRET0"}`},
			"the operator's annotation":         {keys: `pod_annotations = {a = "${V}"}`, plant: raw("V", "a"+secret)},
			"the operator's running annotation": {keys: `running_pod_annotations = {a = "$SECRET0"}`},
			"the operator's sub path":           {keys: `volumes.empty_dir = [{name = "a", mount_path = "/a", sub_path = "x/$SECRET0"}]`},
			"a label overwrite":                 {plant: raw("KUBERNETES_POD_LABELS_1", "a="+secret)},
			"an annotation overwrite":           {plant: raw("KUBERNETES_POD_ANNOTATIONS_1", "a="+pad+secret)},

			"an annotation's key":     {plant: raw("KUBERNETES_POD_ANNOTATIONS_1", secret+"=a"), refused: "KUBERNETES_POD_ANNOTATIONS_1"},
			"a label its guard stops": {plant: raw("KUBERNETES_POD_LABELS_1", pad+secret), refused: "does not match"},
			"a node selector":         {plant: raw("KUBERNETES_NODE_SELECTOR_1", "a="+secret), refused: "holds a masked value"},
			"a toleration":            {plant: raw("KUBERNETES_NODE_TOLERATIONS_1", secret), refused: "holds a masked value"},
			"a wrong namespace":       {plant: raw("KUBERNETES_NAMESPACE_OVERWRITE", pad+secret), refused: "does not match"},
			"a wrong service account": {plant: raw("KUBERNETES_SERVICE_ACCOUNT_OVERWRITE", "_"+secret), refused: "does not take"},
			"a wrong quantity":        {plant: raw("KUBERNETES_CPU_LIMIT", pad+secret), refused: "not a quantity"},
			"a wrong image":           {plant: image(spec.Image{Name: pad + "$SECRET0"}), refused: "disallowed image"},
			"a wrong pull policy":     {plant: image(spec.Image{Name: "a", PullPolicies: []string{secret}}), refused: "pull_policy"},
			"a wrong alias":           {plant: service(func(s *spec.Image) { s.Alias = "_$SECRET0" }), refused: "not a valid host name"},
			"a wrong health port": {
				plant:   service(func(s *spec.Image) { s.Variables = spec.ParseEnvironment([]string{"HEALTHCHECK_TCP_PORT=$SECRET0"}) }),
				refused: "not a port number",
			},
			"a wrong variable name": {plant: service(func(s *spec.Image) { s.Variables = spec.Variables{{Key: "=" + secret}} }), refused: "service variable"},
			"a wrong sub path":      {keys: `volumes.empty_dir = [{name = "a", mount_path = "/a", sub_path = "../$SECRET0"}]`, refused: "leads out"},
		} {
			t.Run(place+"/"+valueName, func(t *testing.T) {
				changes := []change{masked(secret), public("FF_KUBERNETES_HONOR_ENTRYPOINT=true"), aliased()}
				if tc.plant != nil {
					changes = append(changes, tc.plant)
				}
				config := "custom_build_dir.enabled = true\n[kubernetes]\n" + guards + tc.keys
				plan, err := ForJob(testJob(t, config, changes...), Options{Suffix: testSuffix})
				if tc.refused != "" {
					require.ErrorContains(t, err, tc.refused)
					assert.NotContains(t, err.Error(), trace)
					return
				}
				require.NoError(t, err)
				assert.NotContains(t, readable(t, plan), trace)
			})
		}
	}
}

func TestMetadataKeepsWhatIsNotMasked(t *testing.T) {
	plan := planFor(t, `pod_labels = {from-config = "a-$SECRET0", policy = "restricted"}
running_pod_annotations = {a = "$$1 of $SECRET0"}
pod_annotations_overwrite_allowed = ".*"`,
		masked("hunter2hunter2", "restricted", "gitlab.example.com"), public("KUBERNETES_POD_ANNOTATIONS_1=from-job=a=$SECRET0!"))

	assert.Subset(t, plan.Pod.Labels, map[string]string{"from-config": "a-_MASKED", "policy": "restricted"})
	assert.Subset(t, plan.Pod.Annotations, map[string]string{
		"from-job": "a=[MASKED]!", "job.runner.gitlab.com/url": "https://[MASKED]/group/project/-/jobs/7",
	})
	assert.Equal(t, map[string]string{"a": "$1 of [MASKED]"}, plan.RunningAnnotations)
}

func TestAMaskedValueThatExpandsIsHiddenAsItWasSentToo(t *testing.T) {
	plan := planFor(t, `pod_annotations = {a = "$SECRET"}`, with(spec.Variable{Key: "SECRET", Value: "zqzq$zq-zqzq", Masked: true}))

	assert.NotContains(t, readable(t, plan), trace)
}

func TestWhatKubernetesMustReadKeepsItsMaskedValue(t *testing.T) {
	plan := planFor(t, `namespace_overwrite_allowed = ".*"
volumes.pvc = [{name = "$SECRET0", mount_path = "/$SECRET0"}]`,
		masked("private-name"), public("KUBERNETES_NAMESPACE_OVERWRITE=$SECRET0"),
		image(spec.Image{Name: "$SECRET0/app"}), beside(spec.Image{Name: "A", Alias: "$SECRET0"}))

	pod := plan.Pod
	assert.Equal(t, "private-name/app", pod.Spec.Containers[0].Image)
	assert.Equal(t, "private-name", pod.Namespace)
	assert.Equal(t, "private-name", pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName)
	assert.Equal(t, "/private-name", pod.Spec.Containers[2].VolumeMounts[0].MountPath)
	assert.Contains(t, pod.Spec.HostAliases[0].Hostnames, "private-name")
}

var kubeletSyntax = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// asStarted expands text as Kubernetes documents it for a container's command.
func asStarted(plan *Plan, c corev1.Container, text string) string {
	values := map[string]string{"$$": "$"}
	for _, v := range c.Env {
		values["$("+v.Name+")"] = v.Value
		if v.ValueFrom != nil {
			values["$("+v.Name+")"] = string(plan.Secret.Data[v.ValueFrom.SecretKeyRef.Key])
		}
	}
	return kubeletSyntax.ReplaceAllStringFunc(text, func(match string) string {
		if value, known := values[match]; known {
			return value
		}
		return match
	})
}

func TestAServiceStillGetsItsCommand(t *testing.T) {
	const secret = "pa$$(PORT)word"
	for name, tc := range map[string]struct{ word, want string }{
		"the value alone":               {word: secret, want: secret},
		"twice":                         {word: secret + secret + "-" + secret, want: secret + secret + "-" + secret},
		"beside a reference":            {word: "$(PORT):" + secret + ":$(PORT)", want: "80:" + secret + ":80"},
		"beside an escape":              {word: "$$(PORT)$$" + secret, want: "$(PORT)$" + secret},
		"after a dollar":                {word: "$" + secret, want: "$" + secret},
		"within a shell's substitution": {word: "a=$(b $(c " + secret + "))", want: "a=$(b $(c " + secret + "))"},
	} {
		t.Run(name, func(t *testing.T) {
			own := spec.ParseEnvironment([]string{"PORT=80", carrierPrefix + "1=the job's"})
			plan := planFor(t, "", masked(secret), beside(spec.Image{Name: "a", Command: []string{tc.word}, Variables: own}))

			c := plan.Pod.Spec.Containers[2]
			assert.Equal(t, tc.want, asStarted(plan, c, c.Args[0]))
			assert.NotContains(t, c.Args[0], "word")
		})
	}
}

func TestEveryContainerCanExpandItsSubPath(t *testing.T) {
	plan := planFor(t, `volumes.empty_dir = [{name = "a", mount_path = "/a", sub_path = "$$(x)/$SECRET0"}]
pod_spec = [{patch = '{"initContainers": [{"name": "init-permissions", "command": ["true"]}]}'}]`,
		masked("hunter2hunter2"), aliased("db"), public("FF_USE_ADVANCED_POD_SPEC_CONFIGURATION=true"))

	containers := slices.Concat(plan.Pod.Spec.InitContainers, plan.Pod.Spec.Containers)
	require.Len(t, containers, 4)
	for _, c := range containers {
		mount := c.VolumeMounts[slices.IndexFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == "a" })]
		assert.Empty(t, mount.SubPath, c.Name)
		assert.Equal(t, "$(x)/hunter2hunter2", asStarted(plan, c, mount.SubPathExpr), c.Name)
	}
}

func TestSplitCoversEveryOccurrenceAndNoMore(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	word := func(longest int) string {
		letters := make([]byte, 1+dice.IntN(longest))
		for i := range letters {
			letters[i] = "abc"[dice.IntN(3)]
		}
		return string(letters)
	}
	for range 2000 {
		values, text := []string{word(3), word(5), word(5), word(7)}, word(30)
		want := []byte(text)
		for at := range text {
			for _, value := range values {
				if strings.HasPrefix(text[at:], value) {
					copy(want[at:], strings.ToUpper(value))
				}
			}
		}
		var got strings.Builder
		for plain, masked := range newMasks(slices.Clone(values)).split(text) {
			got.WriteString(plain + strings.ToUpper(masked))
		}
		require.Equal(t, string(want), got.String(), "values %q", values)
	}
}
