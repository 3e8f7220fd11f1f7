package main

import (
	"fmt"
	"net/http"
	"path"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

const (
	pullTime, cloneTime = 10 * time.Second, 10 * time.Second
	// poolAge is how long a pool stands before its first job comes.
	poolAge = 25 * time.Second
	// slowRounds is the number of rounds of the measurements that wait for those.
	slowRounds = 3
)

// startRegistry returns a function that publishes an image which no node has, and which takes pullTime to pull.
func (b *bench) startRegistry() (publish func() string) {
	store := harness.NewRegistry()
	var slowBlobs sync.Map
	address := b.ServeRegistry(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, slow := slowBlobs.Load(path.Base(r.URL.Path)); slow && r.Method == http.MethodGet {
			time.Sleep(pullTime)
		}
		store.ServeHTTP(w, r)
	}))

	count := 0
	return func() string {
		count++
		text := fmt.Sprintf("%s/%s/image-%d:1", address, b.Namespace, count)
		image, err := images.Build(b.Ctx, images.Spec{Programs: []tools.Program{tools.Bash}, Files: map[string]string{"/origin": text}})
		require.NoError(b.t, err)
		reference, err := name.ParseReference(text, name.Insecure)
		require.NoError(b.t, err)
		require.NoError(b.t, remote.Write(reference, image))
		config, err := image.ConfigName()
		require.NoError(b.t, err)
		slowBlobs.Store(config.String(), true)
		return text
	}
}

// firstLine runs a job, and returns the time from its pickup to its script's first line.
func (b *bench) firstLine(image string) time.Duration {
	job := b.Submit(gitlab.JobSpec{Image: image, Script: []string{"@first"}})
	b.awaitPodGone(job)
	return job.Reached("first")[0].Sub(job.Status().PickedAt)
}

func (b *bench) pull() {
	publish := b.startRegistry()
	var floors, first []time.Duration
	for range slowRounds {
		floors = append(floors, b.floor(1, publish()))
	}
	b.Start(harness.Config{})
	for range slowRounds {
		b.GitLab.Inject(gitlab.Fault{Route: gitlab.Git, Delay: cloneTime, Times: 1})
		first = append(first, b.firstLine(publish()))
	}
	figure("Floor, which only pulls", "%.2f s", median(floors).Seconds())
	besideFloor("Pickup to the script's first line", median(first), median(floors))
}

func (b *bench) prepull() {
	publish := b.startRegistry()
	var floors, first []time.Duration
	for range *rounds {
		floors = append(floors, b.floor(1, harness.BashImage))
	}
	for range slowRounds {
		image := publish()
		runner := b.Start(harness.Config{Kubernetes: fmt.Sprintf(`node_selector = {"kubernetes.io/hostname" = "node1"}
autoscaler = {prepull_images = [%q], policy = [{idle_count = 1}]}`, image)})
		time.Sleep(poolAge)
		first = append(first, b.firstLine(image))
		runner.Kill()
	}
	figure("Floor, which has its image", "%.2f s", median(floors).Seconds())
	besideFloor("Pickup to the script's first line", median(first), median(floors))
}
