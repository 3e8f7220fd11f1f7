package doctor

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/autoscaler"
)

func nodesOf(complete bool, architectures ...string) nodeView {
	view := nodeView{complete: complete}
	for _, arch := range architectures {
		view.nodes = append(view.nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: "an-" + arch, Labels: map[string]string{corev1.LabelArchStable: arch, "fleet": arch},
		}})
	}
	return view
}

func selecting(label, value string) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{NodeSelector: map[string]string{label: value}}}
}

func TestCheckArchitectures(t *testing.T) {
	amd64, anywhere := []string{"amd64"}, &corev1.Pod{}
	for name, tc := range map[string]struct {
		built []string
		pod   *corev1.Pod
		view  nodeView
		want  Status
	}{
		"the selector agrees":             {amd64, selecting(corev1.LabelArchStable, "amd64"), nodeView{}, OK},
		"the selector differs":            {amd64, selecting(corev1.LabelArchStable, "arm64"), nodeView{}, Fault},
		"all nodes agree":                 {amd64, anywhere, nodesOf(true, "amd64"), OK},
		"a mixed cluster":                 {amd64, anywhere, nodesOf(true, "amd64", "arm64"), Fault},
		"the other fleet is ruled out":    {amd64, selecting("fleet", "amd64"), nodesOf(true, "amd64", "arm64"), OK},
		"the fleet has no node now":       {amd64, selecting("fleet", "arm64"), nodesOf(true, "amd64"), Warning},
		"only some nodes can be seen":     {amd64, anywhere, nodesOf(false, "amd64"), Warning},
		"an image for both needs no node": {[]string{"amd64", "arm64"}, anywhere, nodeView{}, OK},
	} {
		t.Run(name, func(t *testing.T) {
			check := checkArchitectures("the image", tc.built, tc.pod, tc.view)
			assert.Equal(t, tc.want, check.Status, check.Message)
		})
	}
}

func TestANarrowerPausePodIsAWarningIfANodeTakesBoth(t *testing.T) {
	a := &autoscaler.Admission{Job: &corev1.Pod{}, Pause: selecting(corev1.LabelArchStable, "amd64")}
	for name, tc := range map[string]struct {
		view nodeView
		want Status
	}{
		"one does":     {nodesOf(false, "amd64"), Warning},
		"none does":    {nodesOf(true, "arm64"), Fault},
		"none is seen": {nodeView{}, Fault},
	} {
		t.Run(name, func(t *testing.T) {
			checks := checkPauseConstraints(a, tc.view)
			require.Len(t, checks, 1)
			assert.Equal(t, tc.want, checks[0].Status)
		})
	}
}

func TestCheckOfAnObjectsDryRun(t *testing.T) {
	forbidden := func(why string) error {
		return apierrors.NewForbidden(corev1.Resource("secrets"), "a", errors.New(why))
	}
	for name, tc := range map[string]struct {
		err  error
		want Status
		says string
	}{
		"admitted":        {nil, OK, "is admitted"},
		"a policy":        {forbidden("no team"), Fault, "no job can be taken over"},
		"no permission":   {forbidden(`User "runner" cannot create resource`), Warning, "cannot tell"},
		"no answer":       {errors.New("timeout"), Warning, "cannot tell"},
		"a full quota":    {forbidden("exceeded quota: q, requested: secrets=1, used: secrets=5, limited: secrets=5"), Warning, "no room"},
		"a quota of zero": {forbidden("exceeded quota: q, requested: secrets=1, used: secrets=0, limited: secrets=0"), Fault, "is refused"},
	} {
		t.Run(name, func(t *testing.T) {
			check := recordKind.check(tc.err)
			assert.Equal(t, tc.want, check.Status)
			assert.Contains(t, check.Message, tc.says)
		})
	}
}

func TestTheSampleJobHasASecretAndAServiceUnderAnyConfig(t *testing.T) {
	for name, k := range map[string]common.KubernetesConfig{
		"the defaults":                     {},
		"the service account's logins":     {UseServiceAccountImagePullSecrets: true},
		"few services are allowed":         {AllowedServices: []string{"postgres:*"}},
		"each job has a namespace instead": {NamespacePerJob: true},
	} {
		t.Run(name, func(t *testing.T) {
			_, plan, err := planSampleJob(&common.RunnerConfig{Kubernetes: k})
			require.NoError(t, err)
			require.NotNil(t, plan.Secret)
			require.Len(t, plan.Services, 1)
			assert.Equal(t, k.GetNamespace(), plan.Secret.Namespace)
		})
	}
}
