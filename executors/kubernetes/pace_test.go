package kubernetes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func podOf(containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{Containers: append(containers, corev1.Container{}, corev1.Container{})}}
}

func TestPaceLearnsWhenPodsAreReady(t *testing.T) {
	for _, ready := range []time.Duration{150 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second} {
		var p pace
		for round := range 40 {
			g, attached := p.begin(podOf(), true), time.Duration(0)
			for at, ok := g.next(); ok && attached == 0; at, ok = g.next() {
				if g.tried(at >= ready); at >= ready {
					attached = at
				}
			}
			g.end()
			if round >= 15 {
				assert.InEpsilon(t, ready, attached, 0.25)
				assert.LessOrEqual(t, g.made, 3)
			}
		}
	}
}

func TestPaceDoesNotGuess(t *testing.T) {
	hooked := podOf()
	hooked.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{}}
	for name, g := range map[string]*guesses{
		"with a service": new(pace).begin(podOf(corev1.Container{}), true),
		"with a hook":    new(pace).begin(hooked, true),
		"when inherited": new(pace).begin(podOf(), false),
		"in a burst":     (&pace{starting: maxGuessing}).begin(podOf(), true),
	} {
		_, ok := g.next()
		assert.False(t, ok, name)
	}
}
