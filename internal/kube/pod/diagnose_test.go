package pod

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// seenTerminating is how long each pod here has been seen to terminate, if it does.
const seenTerminating = 2 * time.Minute

type edit func(*snapshot)

func testPod(edits ...edit) snapshot {
	limit := corev1.ResourceRequirements{Limits: corev1.ResourceList{"memory": resource.MustParse("48Mi")}}
	pod := snapshot{Pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "p"},
		Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{
			{Name: "build", Image: "app:1", Resources: limit}, {Name: "helper", Image: "helper:1"}, {Name: "db", Image: "postgres:71"},
		}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}}
	for _, edit := range edits {
		edit(&pod)
	}
	return pod
}

func inState(name string, state corev1.ContainerState) edit {
	return func(p *snapshot) {
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{Name: name, State: state})
	}
}

func exited(name string, code int32, reason, message string) edit {
	return inState(name, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, Message: message}})
}

func waiting(name, reason, message string) edit {
	return inState(name, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}})
}

func graceEnds(in time.Duration) edit {
	return func(p *snapshot) {
		p.DeletionTimestamp, p.DeletionGracePeriodSeconds = new(metav1.Now()), new(int64((seenTerminating + in).Seconds()))
	}
}

func disrupted(reason string) edit {
	return func(p *snapshot) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, Message: "why"}}
	}
}

func failedBy(reason, message string) edit {
	return func(p *snapshot) {
		p.Status.Phase, p.Status.Reason, p.Status.Message = corev1.PodFailed, reason, message
	}
}

func gone(p *snapshot) { p.gone = true }

func TestDiagnoseFindsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		pod       snapshot
		committed bool
	}{
		"a running pod":             {pod: testPod()},
		"within its grace period":   {pod: testPod(graceEnds(time.Minute), disrupted("EvictionByEvictionAPI")), committed: true},
		"a sidecar that restarts":   {pod: testPod(waiting("db", "CrashLoopBackOff", "")), committed: true},
		"only build has died":       {pod: testPod(exited("build", 137, "OOMKilled", "")), committed: true},
		"a dead service":            {pod: testPod(exited("db", 1, "Error", ""))},
		"a container being made":    {pod: testPod(waiting("build", "ContainerCreating", ""))},
		"a runtime that is slow":    {pod: testPod(waiting("build", "CreateContainerError", "context deadline exceeded"))},
		"a Secret not yet in cache": {pod: testPod(waiting("db", "CreateContainerConfigError", "failed to sync secret cache"))},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Nil(t, diagnose(c.pod, c.committed, seenTerminating))
		})
	}
}

func TestDiagnose(t *testing.T) {
	const system, config = spec.SystemFailure, spec.ConfigurationError
	for name, c := range map[string]struct {
		pod       snapshot
		fresh     bool
		reason    spec.FailureReason
		escapable bool
		says      string
	}{
		"deleted":              {testPod(gone), false, system, true, "pod p was deleted"},
		"preempted":            {testPod(gone, disrupted("PreemptionByScheduler")), false, system, true, "pod p was preempted (PreemptionByScheduler: why)"},
		"evicted, grace over":  {testPod(graceEnds(0), disrupted("EvictionByEvictionAPI"), exited("build", 137, "Error", "")), false, system, true, "pod p was evicted"},
		"terminating, no code": {testPod(graceEnds(time.Minute)), true, system, true, "pod p was deleted"},
		"on a dead node":       {testPod(graceEnds(-time.Minute)), false, system, true, "node n does not answer"},
		"node short of memory": {testPod(failedBy("Evicted", "The node was low on resource: memory.")), true, system, true, "evicted by node n: The node was low"},
		"over its own disk":    {testPod(failedBy("Evicted", `Usage of EmptyDir volume "scripts" exceeds the limit "1Mi".`)), true, system, false, `"scripts" exceeds`},
		"refused by a kubelet": {testPod(failedBy("OutOfcpu", "no room")), true, system, true, "OutOfcpu: no room"},
		"past its deadline":    {testPod(failedBy("DeadlineExceeded", "")), false, spec.ExecutionTimeout, false, "DeadlineExceeded"},
		"node restarted":       {testPod(exited("build", 255, "Unknown", "")), true, system, true, "node n has lost"},
		"OOM before user code": {testPod(exited("build", 137, "OOMKilled", "")), true, system, false, `"build" ran out of memory (OOMKilled); its memory limit is 48Mi`},
		"OOM with no limit":    {testPod(exited("helper", 137, "OOMKilled", "")), false, system, false, `"helper" ran out of memory (OOMKilled); it has no memory limit`},
		"no shell, containerd": {testPod(exited("build", 128, "StartError", `exec: "sh": executable file not found in $PATH`)), true, config, false, `"app:1" of container "build" does not have a shell`},
		"no shell, CRI-O":      {testPod(waiting("helper", "CreateContainerError", "executable file `bash` not found")), true, config, false, "needs bash"},
		"entrypoint gives up":  {testPod(exited("build", 3, "Error", "")), true, system, false, `"build" (app:1) has exited with code 3`},
		"root where none may":  {testPod(waiting("build", "CreateContainerConfigError", "will run as root")), true, config, false, "will run as root"},
	} {
		t.Run(name, func(t *testing.T) {
			f := diagnose(c.pod, !c.fresh, seenTerminating)
			require.NotNil(t, f)
			assert.Equal(t, c.reason, spec.AsFailure(f).Reason)
			assert.Equal(t, c.escapable, f.Remedy == jobpod.NewPod)
			assert.Contains(t, f.Error(), c.says)
		})
	}
}

func TestCauses(t *testing.T) {
	for name, c := range map[string]struct {
		pod  snapshot
		want spec.Cause
		says string
	}{
		"deleted":             {testPod(gone), spec.CausePodDeleted, "was deleted"},
		"drained":             {testPod(gone, disrupted("EvictionByEvictionAPI")), spec.CauseEvicted, "was evicted"},
		"preempted":           {testPod(gone, disrupted("PreemptionByScheduler")), spec.CausePreempted, "was preempted"},
		"its node is deleted": {testPod(disrupted("DeletionByPodGC"), failedBy("", "")), spec.CauseNodeLost, "was lost with its node (DeletionByPodGC: why)"},
		"its node shuts down": {testPod(failedBy("Terminated", "imminent node shutdown")), spec.CauseNodeLost, "stopped by node n"},
		"its node is silent":  {testPod(graceEnds(-time.Minute), disrupted("DeletionByTaintManager")), spec.CauseNodeLost, "does not answer"},
		"its node is short":   {testPod(failedBy("Evicted", "low on memory")), spec.CauseEvicted, "low on memory"},
		"out of memory":       {testPod(exited("helper", 137, "OOMKilled", "")), spec.CauseOutOfMemory, "ran out of memory"},
		"past its deadline":   {testPod(failedBy("DeadlineExceeded", "")), spec.CauseTimeout, "DeadlineExceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			failure := spec.AsFailure(diagnose(c.pod, true, seenTerminating))
			assert.Equal(t, c.want, spec.CauseOf(failure))
			assert.Contains(t, failure.Message, c.says)
		})
	}
}

func TestAddNodeState(t *testing.T) {
	tainted := func(keys ...string) *corev1.Node {
		node := new(corev1.Node)
		for _, key := range keys {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key})
		}
		return node
	}
	for name, c := range map[string]struct {
		node *corev1.Node
		gone bool
		want spec.Cause
		says string
	}{
		"unreadable":   {nil, false, spec.CauseEvicted, "it was on node n"},
		"healthy":      {tainted("dedicated"), false, spec.CauseEvicted, "it was on node n"},
		"gone":         {nil, true, spec.CauseNodeLost, "its node, n, no longer exists"},
		"consolidated": {tainted("karpenter.sh/disrupted"), false, spec.CauseEvicted, "its node, n, is tainted with karpenter.sh/disrupted"},
		"unreachable":  {tainted(corev1.TaintNodeUnreachable, corev1.TaintNodeUnreachable), false, spec.CauseNodeLost, "its node, n, is tainted with node.kubernetes.io/unreachable"},
		"spot":         {tainted("aws-node-termination-handler/spot-itn"), false, spec.CauseNodeLost, "its node, n, is tainted with aws-node-termination-handler/spot-itn"},
	} {
		t.Run(name, func(t *testing.T) {
			failure := lost(spec.CauseEvicted, "evicted").Failure
			addNodeState(failure, "n", c.node, c.gone)
			assert.Equal(t, c.want, failure.Cause)
			assert.Equal(t, "evicted; "+c.says, failure.Message)
		})
	}
}

func TestADeadBuildContainerGivesItsExitCode(t *testing.T) {
	want := &spec.Failure{Reason: spec.SystemFailure, ExitCode: 137, Cause: spec.CauseOutOfMemory, Message: `container "build" ran out of memory (OOMKilled); its memory limit is 48Mi`}
	assert.Equal(t, want, containerFault(testPod(exited("build", 137, "OOMKilled", "")).Pod, "build").Failure)
}
