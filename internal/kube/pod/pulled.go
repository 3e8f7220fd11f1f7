package pod

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/internal/backoff"
	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

// Only a pod's events say whether its image was pulled, and reading them costs a call. That is spared if the
// node lists the image, or if another job has just run it there, since the list is up to a minute late.
const (
	recentImageAge = 2 * time.Minute
	// eventDelay is how long a kubelet may take to write its events.
	eventDelay = 5 * time.Second
)

// imageOnNode is a key of Options.Recent.
type imageOnNode struct{ node, image string }

func buildImageOf(pod *corev1.Pod) imageOnNode {
	return imageOnNode{pod.Spec.NodeName, containerOf(pod, driver.Build).Image}
}

// watchPull follows the pod's start.
func (p *Pod) watchPull(pod *corev1.Pod) {
	p.api.opts.Recent.Set(buildImageOf(pod), true, recentImageAge)
	p.tasks.Go(func() {
		if err := backoff.Sleep(p.alive, eventDelay); err == nil {
			p.readPull(p.alive, pod)
		}
	})
}

// readPull makes no call if the answer is known.
func (p *Pod) readPull(ctx context.Context, pod *corev1.Pod) {
	opts, seen := p.api.opts, p.progress.start()
	if started := opts.Committed || !seen.Ready.IsZero(); started && seen.Pulled == nil && opts.Config.GetPrintPodWarningEvents() {
		p.progress.setPulled(wasPulled(p.api.events(ctx, pod), driver.Build))
	}
}

func listsImage(node *corev1.Node, image string) bool {
	name, err := reference.ParseDockerRef(image)
	return err == nil && slices.ContainsFunc(node.Status.Images, func(i corev1.ContainerImage) bool { return slices.Contains(i.Names, name.String()) })
}

// wasPulled is nil if the events do not say.
func wasPulled(events []corev1.Event, container string) *bool {
	for _, event := range events {
		if event.Reason == "Pulled" && isAbout(event, container) {
			return new(strings.HasPrefix(event.Message, "Successfully pulled"))
		}
	}
	return nil
}

func isAbout(event corev1.Event, container string) bool {
	return strings.HasSuffix(event.InvolvedObject.FieldPath, "{"+container+"}")
}
