package joblist

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/kube"
	"github.com/gitlabrunner/gitlab-runner/internal/kube/store"
	"github.com/gitlabrunner/gitlab-runner/internal/printable"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func testPod(name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ci", Name: name, UID: types.UID("uid-" + name), CreationTimestamp: metav1.NewTime(noon.Add(-time.Minute)),
			Labels:      map[string]string{podspec.LabelShortToken: "ours"},
			Annotations: map[string]string{podspec.AnnotationJobID: "7", "job.runner.gitlab.com/url": "https://gitlab.example.com/a/b/c/-/jobs/7"},
		},
		Spec:   corev1.PodSpec{NodeName: "n1"},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func terminating(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(noon)) }

func kept(pod *corev1.Pod) {
	pod.Labels[kube.LabelKept], pod.Status.StartTime, pod.Spec.ActiveDeadlineSeconds = "true", new(metav1.NewTime(noon)), new(int64(600))
}

func testRecord(phase job.Phase, pod string) []store.Summary {
	return []store.Summary{{
		Key: store.Key{Namespace: "ci", Name: "runner-x-project-42-concurrent-0-state"}, JobID: 7, Created: noon.Add(-5 * time.Minute),
		Labels: map[string]string{podspec.LabelShortToken: "ours"},
		State:  job.State{Phase: phase, Pod: &jobpod.Ref{Namespace: "ci", Name: pod, UID: "uid-" + pod}},
	}}
}

func TestJoinAndChoose(t *testing.T) {
	for name, c := range map[string]struct {
		pods    []*corev1.Pod
		records []store.Summary
		lines   []string
		// chosen is the pod that the ID leads to, or a part of the error.
		chosen string
	}{
		"the record has the phase and the age": {
			[]*corev1.Pod{testPod("p")}, testRecord(job.Preparing, "p"), []string{"7 a/b/c preparing 5m p n1"}, "p",
		},
		"a pod alone":          {[]*corev1.Pod{testPod("p")}, nil, []string{"7 a/b/c running 60s p n1"}, "p"},
		"a record alone":       {nil, testRecord(job.Provisioning, "p"), []string{"7 project-42 provisioning 5m - -"}, "has no pod"},
		"a record, format 1":   {[]*corev1.Pod{testPod("p")}, testRecord("", "p"), []string{"7 a/b/c running 5m p n1"}, "p"},
		"a kept pod":           {[]*corev1.Pod{testPod("p", kept)}, nil, []string{"7 a/b/c kept 60s p n1"}, "p"},
		"a pod that is no job": {[]*corev1.Pod{testPod("p", func(p *corev1.Pod) { p.Annotations = nil })}, nil, nil, "found no job"},
		"a replaced pod": {
			[]*corev1.Pod{testPod("old", terminating), testPod("p")}, nil, []string{"7 a/b/c terminating 60s old n1", "7 a/b/c running 60s p n1"}, "p",
		},
		"a look-alike with the recorded name": {
			[]*corev1.Pod{testPod("p", func(p *corev1.Pod) { p.UID = "other" })}, testRecord(job.Running, "p"),
			[]string{"7 project-42 running 5m - -", "7 a/b/c stray 60s p n1"}, "has no pod",
		},
		"the same ID under another runner": {
			[]*corev1.Pod{testPod("p"), testPod("q", func(p *corev1.Pod) { p.Labels[podspec.LabelShortToken] = "theirs" })}, testRecord(job.Running, "p"),
			[]string{"7 a/b/c running 5m p n1", "7 a/b/c running 60s q n1"}, `several pods, ["ci/p" "ci/q"]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			jobs := Sort(append(join(c.pods, c.records), join(c.pods, c.records)...))
			var table strings.Builder
			require.NoError(t, WriteTable(&table, jobs, noon))
			var lines []string
			for line := range strings.Lines(table.String()) {
				lines = append(lines, strings.Join(strings.Fields(line), " "))
			}
			assert.Equal(t, append([]string{"JOB PROJECT PHASE AGE POD NODE"}, c.lines...), lines)

			if chosen, err := Choose(jobs, "7"); c.chosen == "p" {
				assert.Equal(t, c.chosen, chosen.PodName, err)
			} else {
				assert.ErrorContains(t, err, c.chosen)
			}
		})
	}
}

func TestJSON(t *testing.T) {
	var out strings.Builder
	require.NoError(t, WriteJSON(&out, join([]*corev1.Pod{testPod("p", kept)}, nil), noon))
	assert.JSONEq(t, `[{"job": 7, "name": "", "project": "a/b/c", "phase": "kept", "created": "2026-03-02T11:59:00Z", "age_seconds": 60,
		"namespace": "ci", "pod": "p", "node": "n1", "kept_until": "2026-03-02T12:10:00Z"}]`, out.String())

	out.Reset()
	require.NoError(t, WriteJSON(&out, nil, noon))
	assert.Equal(t, "[]\n", out.String())
}

func TestTextStaysText(t *testing.T) {
	for _, text := range []string{"\x1b[2J", "a\tb\nc", "\u009b2J", "\u202eabc", "\x7f", "\U000e0001"} {
		jobs := []Job{{ID: 1, Name: text, Project: text, Phase: text, PodName: text}}
		var table, array strings.Builder
		require.NoError(t, WriteTable(&table, jobs, noon))
		require.NoError(t, WriteJSON(&array, jobs, noon))
		assert.Regexp(t, `^[ -~]+\n[ -~]+\n$`, table.String())
		assert.Regexp(t, `^[ -~\n]+$`, array.String())
		var back []Job
		require.NoError(t, json.Unmarshal([]byte(array.String()), &back))
		assert.Equal(t, jobs, back)
	}
	assert.Equal(t, "größe/日本", printable.Cell("größe/日本"))
}
