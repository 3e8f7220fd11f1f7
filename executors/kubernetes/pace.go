package kubernetes

import (
	"cmp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A kubelet reports a running container up to a second late, while exec works at once. So we try to
// attach when pods have of late been ready, at these multiples of that time.
var guessFactors = []float64{1, 1.2, 1.45, 1.8}

const (
	firstGuess = 400 * time.Millisecond
	minGuess   = 100 * time.Millisecond
	maxGuess   = 3 * time.Second
	// maxGuessing is how many pods may be starting for a guess to be worth its call. In a burst the
	// nodes are busy, and guesses would only add to that.
	maxGuessing = 3
)

// pace learns how long after placement a pod can be attached to.
type pace struct {
	mu       sync.Mutex
	usual    time.Duration
	starting int
}

// guesses is one pod's schedule of early tries.
type guesses struct {
	pace  *pace
	times []time.Duration // since placement
	made  int
}

func (p *pace) begin(pod *corev1.Pod, usual bool) *guesses {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting++
	g := &guesses{pace: p}
	// Services start after the helper, and hooks after their container: only the kubelet knows when.
	hooked := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PostStart != nil })
	if usual && len(pod.Spec.Containers) == 2 && !hooked {
		for _, factor := range guessFactors {
			g.times = append(g.times, scale(cmp.Or(p.usual, firstGuess), factor))
		}
	}
	return g
}

// next returns when to try next, if at all.
func (g *guesses) next() (time.Duration, bool) {
	g.pace.mu.Lock()
	defer g.pace.mu.Unlock()
	if g.made == len(g.times) || g.pace.starting > maxGuessing {
		return 0, false
	}
	return g.times[g.made], true
}

// tried learns from a try. One that works at once may have been late, so the next pod's comes sooner.
func (g *guesses) tried(worked bool) {
	g.pace.mu.Lock()
	defer g.pace.mu.Unlock()
	usual := g.times[g.made]
	g.made++
	switch {
	case worked && g.made == 1:
		usual = scale(usual, 0.85)
	case worked:
		usual = g.times[g.made-2]
	case g.made < len(g.times):
		return
	default:
		// This pod may be pulling an image, which says little about the next.
		usual = scale(g.times[0], 1.2)
	}
	g.pace.usual = min(max(usual, minGuess), maxGuess)
}

func (g *guesses) end() {
	g.pace.mu.Lock()
	defer g.pace.mu.Unlock()
	g.pace.starting--
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
