package main

import (
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/cluster"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
)

// A fault returns once it is over.
type fault struct {
	name   string
	inject func(*soak)
}

var faults = []fault{
	{"manager killed and restarted", func(s *soak) {
		s.killManager()
		s.manager().Start()
	}},
	{"manager killed and replaced", func(s *soak) {
		s.killManager()
		s.startManager()
	}},
	{"API server restarted", func(s *soak) {
		resume := s.Stop(cluster.APIServer)
		s.feedFor(time.Second + s.upTo(5*time.Second))
		resume()
		s.AwaitAPIServer()
	}},
	{"streams cut", func(s *soak) { s.proxy.Cut() }},
	{"streams gone silent", func(s *soak) { s.proxy.Silence() }},
	{"GitLab down", func(s *soak) {
		s.gitLabFault(gitlab.Fault{Status: http.StatusBadGateway}, 15*time.Second)
	}},
	{"GitLab rate-limiting", func(s *soak) {
		s.gitLabFault(gitlab.Fault{Status: http.StatusTooManyRequests, RetryAfter: 2 * time.Second}, 8*time.Second)
	}},
	{"answers to log patches lost", func(s *soak) {
		s.gitLabFault(gitlab.Fault{Route: gitlab.PatchTrace, LoseReply: true}, 5*time.Second)
	}},
}

func (s *soak) gitLabFault(fault gitlab.Fault, longest time.Duration) {
	defer s.GitLab.Inject(fault)()
	s.feedFor(time.Second + s.upTo(longest))
}

// stateAnnotation names the Secret from which a successor takes a job over.
const stateAnnotation = "runner.gitlab.com/state"

// killManager first waits until every open job is saved in the cluster. Between pickup and then, a
// job's token exists only in the manager's memory, and no design could finish it.
func (s *soak) killManager() {
	s.Until("every open job is saved in the cluster", func() bool {
		return !slices.ContainsFunc(s.open(), func(job *trial) bool { return !s.isSaved(job) })
	})
	s.manager().Kill()
}

func (s *soak) isSaved(job *trial) bool {
	pod := s.FindPodOf(job.Job)
	if pod == nil {
		return false
	}
	_, err := s.Core.Secrets(s.Namespace).Get(s.Ctx, pod.Annotations[stateAnnotation], metav1.GetOptions{})
	return err == nil
}
