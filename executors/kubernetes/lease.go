package kubernetes

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/cluster"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/driver"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/jobstate"
	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
)

const (
	// renewInterval is the heartbeat of a job whose pod still waits.
	renewInterval = 15 * time.Second
	noTakeover    = "no other manager can take the job over"
)

// lease is our claim on a job, in the job's Secret.
type lease struct {
	owner jobstate.Owner

	mu     sync.Mutex
	secret *corev1.Secret   // nil while the job is not saved
	roster *jobstate.Roster // where the job is entered while it has no pod
}

func (l *lease) isSaved() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.secret != nil
}

func (l *lease) setRoster(roster *jobstate.Roster) (old *jobstate.Roster) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old, l.roster = l.roster, roster
	return old
}

func (p *jobPod) secrets() typedcorev1.SecretInterface { return p.conn.Core.Secrets(p.namespace) }

// save puts the job where a successor finds it.
func (p *jobPod) save(ctx context.Context, pod *corev1.Pod) {
	p.lease.mu.Lock()
	defer p.lease.mu.Unlock()
	owner := p.lease.owner
	owner.Heartbeat = p.opts.Clock.Now()
	secret, err := jobstate.NewSecret(pod, &p.state, owner, p.config().Token)
	if err != nil {
		if p.isNews("unsaved") {
			p.log.Warnf("The job cannot be saved, so %s: %v", noTakeover, err)
		}
		return
	}
	p.try(ctx, cluster.Access{Verb: "create", Resource: "secrets"}, noTakeover, func(ctx context.Context) error {
		return p.call(ctx, p.stubbornly(), func(ctx context.Context) error {
			saved, err := p.secrets().Create(ctx, secret, metav1.CreateOptions{}) // RBAC: create secrets
			if apierrors.IsAlreadyExists(err) {
				saved, err = p.secrets().Get(ctx, secret.Name, metav1.GetOptions{}) // RBAC: get secrets
			}
			if err == nil {
				p.lease.secret = saved
			}
			return err
		})
	})
}

// renew keeps the claim on a waiting job until ctx ends.
func (p *jobPod) renew(ctx context.Context) {
	for wait := renewInterval; p.sleep(ctx, wait) == nil; {
		err := p.updateSecret(ctx, func(*corev1.Secret) error { return nil })
		switch wait = renewInterval; {
		case errors.Is(err, driver.ErrSuperseded):
			p.lose(err)
		case isDenial(err):
			p.sayOnce("The runner may not update secrets, so " + noTakeover)
		case err != nil:
			wait = renewInterval / 5
		}
	}
}

// updateSecret changes the job's Secret and renews the heartbeat, unless the job has a new owner.
func (p *jobPod) updateSecret(ctx context.Context, change func(*corev1.Secret) error) error {
	p.lease.mu.Lock()
	defer p.lease.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for secret := p.lease.secret.DeepCopy(); secret != nil; {
		owner, err := jobstate.OwnerOf(secret)
		if err != nil {
			return err
		}
		if owner.Instance != p.instance || owner.Epoch != p.lease.owner.Epoch {
			return driver.ErrSuperseded
		}
		owner.Heartbeat = p.opts.Clock.Now()
		jobstate.SetOwner(secret, owner)
		if err := change(secret); err != nil {
			return err
		}
		updated, err := p.secrets().Update(ctx, secret, metav1.UpdateOptions{}) // RBAC: update secrets
		if err == nil {
			p.lease.secret = updated
		}
		if !apierrors.IsConflict(err) {
			return err
		}
		if secret, err = p.secrets().Get(ctx, secret.Name, metav1.GetOptions{}); err != nil { // RBAC: get secrets
			return err
		}
	}
	return nil
}

// rekey lets a manager with the runner's new token find and open the job.
func (p *jobPod) rekey(runner *common.RunnerConfig) {
	err := p.call(p.life, p.briefly, func(ctx context.Context) error {
		return p.updateSecret(ctx, func(secret *corev1.Secret) error { return jobstate.Seal(secret, &p.state, runner.Token) })
	})
	if err == nil {
		err = p.call(p.life, p.briefly, func(ctx context.Context) error { return p.reenrol(ctx, runner.Token) })
	}
	if err == nil {
		err = p.call(p.life, p.briefly, func(ctx context.Context) error { return p.relabel(ctx, runner) })
	}
	if err != nil && !apierrors.IsNotFound(err) && p.life.Err() == nil {
		p.opts.Log.WithError(err).Warnf("The runner's token has changed and pod %s could not follow, so %s", p.key(), noTakeover)
	}
}

func (p *jobPod) relabel(ctx context.Context, runner *common.RunnerConfig) error {
	label := podspec.LabelValue(runner.ShortToken())
	return patchMetadata(ctx, p.api(), p.name, "labels", map[string]*string{podspec.LabelShortToken: &label})
}
