package pod

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/kube"
)

func TestIsSpent(t *testing.T) {
	now := time.Now()
	deadlineIn := func(left time.Duration) edit {
		return func(p *snapshot) {
			p.Status.StartTime, p.Spec.ActiveDeadlineSeconds = &metav1.Time{Time: now.Add(left - time.Hour)}, new(int64(3600))
		}
	}
	kept := func(p *snapshot) { p.Labels = map[string]string{kube.LabelKept: "true"} }
	owned := func(p *snapshot) { p.Annotations = map[string]string{kube.AnnotationRecord: "state"} }
	for name, c := range map[string]struct {
		pod  snapshot
		want bool
	}{
		"it has time left":            {pod: testPod(kept, deadlineIn(time.Second))},
		"its time is up":              {pod: testPod(kept, deadlineIn(0)), want: true},
		"its node has stopped it":     {pod: testPod(kept, deadlineIn(time.Minute), failedBy("DeadlineExceeded", "")), want: true},
		"its job has not let go yet":  {pod: testPod(kept, owned, deadlineIn(0))},
		"it is an ordinary job's pod": {pod: testPod(deadlineIn(-time.Minute))},
		"it has only the label":       {pod: testPod(kept)},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, IsSpent(c.pod.Pod, now)) })
	}
}
