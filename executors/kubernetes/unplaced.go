package kubernetes

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
)

// How often the roster is read: seldom while it is empty, since nearly all runners never need one.
const (
	emptyRosterInterval = 75 * time.Second
	rosterInterval      = 10 * time.Second
)

// enrol saves a job whose pod a quota refuses, which can go on for hours. The roster comes first: an
// entry with no Secret can be found and cleared, and a Secret with no entry cannot.
func (p *jobPod) enrol(ctx context.Context) {
	if p.enrolled {
		return
	}
	p.enrolled = true
	roster := jobstate.RosterOf(p.secrets(), p.config().Token)
	p.lease.setRoster(&roster)
	if p.try(ctx, cluster.Access{Verb: "create", Resource: "secrets"}, noTakeover, func(ctx context.Context) error {
		return roster.Add(ctx, p.name, p.opts.Clock.Now())
	}) {
		p.save(ctx, p.plan.Pod)
	}
}

// settle has the pod, which now exists, own its job's Secret.
func (p *jobPod) settle(ctx context.Context, pod *corev1.Pod) {
	if !p.lease.isSaved() {
		p.save(ctx, pod)
	} else if p.enrolled {
		err := p.call(ctx, p.stubbornly(), func(ctx context.Context) error {
			return p.updateSecret(ctx, func(secret *corev1.Secret) error {
				secret.OwnerReferences = jobstate.OwnedBy(pod)
				return nil
			})
		})
		if errors.Is(err, driver.ErrSuperseded) {
			p.lose(err)
		}
		if err != nil {
			return // the Secret stays ours to delete
		}
	}
	p.strikeOff(ctx)
}

// withdraw removes what enrol made, for a job that never got its pod.
func (p *jobPod) withdraw(ctx context.Context) {
	if !p.enrolled {
		return
	}
	name := jobstate.SecretFor(p.name)
	p.complain("delete Secret "+name, p.call(ctx, p.stubbornly(), func(ctx context.Context) error {
		return p.secrets().Delete(ctx, name, metav1.DeleteOptions{}) // RBAC: delete secrets
	}))
	p.strikeOff(ctx)
}

func (p *jobPod) strikeOff(ctx context.Context) {
	p.enrolled = false
	if roster := p.lease.setRoster(nil); roster != nil {
		p.complain("strike "+p.name+" off the roster of waiting jobs", p.call(ctx, p.briefly, func(ctx context.Context) error {
			return roster.Remove(ctx, p.name)
		}))
	}
}

// reenrol moves a waiting job to the roster of the runner's new token.
func (p *jobPod) reenrol(ctx context.Context, token string) error {
	p.lease.mu.Lock()
	defer p.lease.mu.Unlock()
	old, roster := p.lease.roster, jobstate.RosterOf(p.secrets(), token)
	if old == nil {
		return nil
	}
	if err := roster.Add(ctx, p.name, p.opts.Clock.Now()); err != nil {
		return err
	}
	p.lease.roster = &roster
	return old.Remove(ctx, p.name)
}

// readRoster returns the pods to be of the runner's waiting jobs.
func (l *lookout) readRoster(ctx context.Context, roster jobstate.Roster) []*corev1.Pod {
	if now := l.opts.Clock.Now(); now.After(l.rosterDue) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		pods, err := roster.Pods(ctx)
		if err == nil {
			l.unplaced = pods
		}
		if l.rosterDue = now.Add(rosterInterval); len(pods) == 0 && (err == nil || isDenial(err)) {
			l.rosterDue = now.Add(emptyRosterInterval)
		}
	}
	return l.unplaced
}
