package autoscaler

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/dns"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/pausepod"
	"github.com/gitlabrunner/gitlab-runner/internal/sizing"
)

// The three managed labels. They alone select a pool's pods.
const (
	labelPausePod   = podspec.LabelPausePod
	labelShortToken = podspec.LabelShortToken
	labelSystemID   = "manager.runner.gitlab.com/system-id"
)

// rollPercent is the share of a pool that is replaced at a time, though never less than one pod.
const rollPercent = 25

// Deployment returns the pool that runner's config asks for at now while it has no job, or nil
// if it has no pool.
func Deployment(runner *common.RunnerConfig, systemID string, now time.Time) (*appsv1.Deployment, error) {
	if !runner.Kubernetes.Autoscaler.Enabled() {
		return nil, nil
	}
	schedule, err := newSchedule(runner.Kubernetes.Autoscaler)
	if err != nil {
		return nil, err
	}
	job, err := typicalJob(runner)
	if err != nil {
		return nil, err
	}
	// buildDeployment logs only at debug level, which a new logger leaves out.
	deployment := buildDeployment(runner, systemID, &job.Spec, logrus.New())
	setReplicas(deployment, schedule.desiredSize(0, now))
	return deployment, nil
}

func typicalJob(runner *common.RunnerConfig) (*corev1.Pod, error) {
	job, err := podspec.Typical(runner)
	if err != nil {
		return nil, fmt.Errorf("building the job pod that pause pods stand in for: %w", err)
	}
	return job, nil
}

// buildDeployment returns a pool whose pods hold room for pods like job. The caller sets its size.
func buildDeployment(runner *common.RunnerConfig, systemID string, job *corev1.PodSpec, log logrus.FieldLogger) *appsv1.Deployment {
	config := runner.Kubernetes.Autoscaler
	managed := map[string]string{
		labelPausePod:   "true",
		labelShortToken: podspec.LabelValue(runner.ShortToken()),
		labelSystemID:   podspec.LabelValue(systemID),
	}
	all := labels.Merge(managed, withoutReserved(config.PausePodLabels, "pause_pod_labels", log))
	return &appsv1.Deployment{
		TypeMeta: metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{
			Name:      deploymentName(runner, systemID),
			Namespace: runner.Kubernetes.GetNamespace(),
			Labels:    all,
		},
		Spec: appsv1.DeploymentSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: maps.Clone(managed)},
			RevisionHistoryLimit: new(int32(1)),
			// A surge would buy nodes, or stall the rollout on a full cluster.
			Strategy: appsv1.DeploymentStrategy{
				Type: appsv1.RollingUpdateDeploymentStrategyType,
				RollingUpdate: &appsv1.RollingUpdateDeployment{
					MaxSurge:       new(intstr.FromInt32(0)),
					MaxUnavailable: new(intstr.FromString(fmt.Sprintf("%d%%", rollPercent))),
				},
			},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{
					Labels:      maps.Clone(all),
					Annotations: withoutReserved(config.PausePodAnnotations, "pause_pod_annotations", log),
				},
				Spec: pausePodSpec(config, job.DeepCopy(), managed),
			},
		},
	}
}

// updatedLabels returns the labels that live should have. Those that others have put on it stay, and those
// that have left pause_pod_labels go.
func updatedLabels(live, desired *appsv1.Deployment) map[string]string {
	kept, before := maps.Clone(live.Labels), pausepod.ConfiguredLabels(live)
	maps.DeleteFunc(kept, func(key, value string) bool { return labels.Set(before).Has(key) && before[key] == value })
	return labels.Merge(kept, desired.Labels)
}

func deploymentName(runner *common.RunnerConfig, systemID string) string {
	return "runner-pause-" + dns.MakeRFC1123Compatible(runner.ShortToken()+"-"+systemID)
}

// withoutReserved returns the entries that users may set, or nil if there are none.
func withoutReserved(entries map[string]string, setting string, log logrus.FieldLogger) map[string]string {
	kept := maps.Clone(entries)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if podspec.IsReserved(key) {
			log.WithField("key", key).Debugf("Dropping a key of %s: runner.gitlab.com and its subdomains are reserved", setting)
			delete(kept, key)
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return kept
}

func setReplicas(d *appsv1.Deployment, n int) { d.Spec.Replicas = new(int32(sizing.Capped(n, 0))) }

func replicas(d *appsv1.Deployment) int {
	if d == nil || d.Spec.Replicas == nil {
		return 0
	}
	return int(*d.Spec.Replicas)
}
