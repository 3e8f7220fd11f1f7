package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
)

const registryUser, registryPassword = "robot", "the-registry-password"

// privateRegistry demands a login, and has nothing at all once it is emptied.
type privateRegistry struct {
	address string
	emptied atomic.Bool
	// down has it answer every request with 503.
	down atomic.Bool
	// stall holds up every request while it is locked.
	stall sync.RWMutex
}

func startPrivateRegistry(t *testing.T, w *harness.World) *privateRegistry {
	t.Helper()
	r, store := &privateRegistry{}, harness.NewRegistry()
	r.address = w.ServeRegistry(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		r.stall.RLock()
		defer r.stall.RUnlock()
		switch user, password, _ := in.BasicAuth(); {
		case r.down.Load():
			out.WriteHeader(http.StatusServiceUnavailable)
		case r.emptied.Load():
			http.NotFound(out, in)
		case user != registryUser || password != registryPassword:
			out.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			out.WriteHeader(http.StatusUnauthorized)
		default:
			store.ServeHTTP(out, in)
		}
	}))
	return r
}

// push stores an image that no node has, with its name in /origin.
func (r *privateRegistry) push(t *testing.T, w *harness.World, repository string) string {
	t.Helper()
	return r.pushSpec(t, w, repository, images.Spec{Files: map[string]string{"/origin": r.name(w, repository) + "\n"}, Cmd: []string{"sh"}})
}

func (r *privateRegistry) name(w *harness.World, repository string) string {
	return r.address + "/" + w.Namespace + "/" + repository + ":1"
}

func (r *privateRegistry) pushSpec(t *testing.T, w *harness.World, repository string, spec images.Spec) string {
	t.Helper()
	text := r.name(w, repository)
	image, err := images.Build(w.Ctx, spec)
	require.NoError(t, err)
	reference, err := name.ParseReference(text, name.Insecure)
	require.NoError(t, err)
	require.NoError(t, remote.Write(reference, image, remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})))
	return text
}

func (r *privateRegistry) credentials(password string) gitlab.M {
	return gitlab.M{"credentials": []gitlab.M{{"type": "registry", "url": r.address, "username": registryUser, "password": password}}}
}

func (r *privateRegistry) dockerConfig() string {
	auth := base64.StdEncoding.EncodeToString([]byte(registryUser + ":" + registryPassword))
	return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.address, auth)
}

func TestPrivateImagesAndPullPolicies(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	r := startPrivateRegistry(t, w)
	oneNode, open := w.Gate()
	open("node1")
	w.Start(harness.Config{Kubernetes: oneNode})
	submit := func(repository string, spec gitlab.JobSpec) (*gitlab.Job, string) {
		spec.Image, spec.Script = r.push(t, w, repository), []string{"cat /origin"}
		return w.Submit(spec), spec.Image
	}

	byPayload, payloadImage := submit("payload", gitlab.JobSpec{Payload: r.credentials(registryPassword)})
	byVariable, variableImage := submit("variable", gitlab.JobSpec{
		Payload: r.credentials("outdated"), Variables: []gitlab.Variable{{Key: "DOCKER_AUTH_CONFIG", Value: r.dockerConfig()}},
	})
	stranger, strangerImage := submit("stranger", gitlab.JobSpec{})

	for job, image := range map[*gitlab.Job]string{byPayload: payloadImage, byVariable: variableImage} {
		w.Finish(job, gitlab.Success)
		assert.Contains(t, job.Lines(), image)
	}
	assertFailed(t, w, stranger, "runner_configuration_error", "cannot pull image", strangerImage)

	// Only the node has the image now, so the first policy fails and the second finds it.
	r.emptied.Store(true)
	fallback := w.Submit(gitlab.JobSpec{
		Script: []string{"@up"}, Hold: []string{"up"}, Payload: r.credentials(registryPassword),
		Services: []gitlab.M{{"name": payloadImage, "pull_policy": []string{"always", "if-not-present"}}},
	})
	assert.EqualValues(t, "IfNotPresent", w.Reach(fallback, "up").Spec.Containers[2].ImagePullPolicy)
	fallback.Release("up")
	w.Finish(fallback, gitlab.Success)

	for _, event := range w.PodEvents() {
		require.NotContains(t, event.Pod.String(), registryPassword)
	}
	w.AwaitNoLeftovers()
}

func TestAPullOutlastsAShortOutage(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	submit := func(r *privateRegistry) *gitlab.Job {
		image := r.push(t, w, "app")
		r.down.Store(true)
		return w.Submit(gitlab.JobSpec{Image: image, Script: []string{"true"}, Payload: r.credentials(registryPassword)})
	}
	recovering := startPrivateRegistry(t, w)
	short, long := submit(recovering), submit(startPrivateRegistry(t, w))

	w.AwaitLog(short, "The node tries again")
	recovering.down.Store(false)
	w.Finish(short, gitlab.Success)
	assertFailed(t, w, long, "runner_external_dependency_failure", "503 Service Unavailable")
}

// While the second pull lasts, the pod's status still shows the first one's error. It would hold up the pulls
// of other tests.
func TestASlowPullAfterAnOutageIsWaitedFor(t *testing.T) {
	w := harness.Exclusive(t)
	w.Start(harness.Config{})
	r := startPrivateRegistry(t, w)
	image := r.push(t, w, "app")
	r.down.Store(true)
	job := w.Submit(gitlab.JobSpec{Image: image, Script: []string{"true"}, Payload: r.credentials(registryPassword)})
	w.AwaitLog(job, "The node tries again, for up to 1m0s")

	r.stall.Lock()
	finishPull := sync.OnceFunc(r.stall.Unlock)
	t.Cleanup(finishPull)
	r.down.Store(false)
	w.Throughout(70*time.Second, "the job waits", func() bool { return job.Status().State == gitlab.Running })
	finishPull()
	w.Finish(job, gitlab.Success)
}

func TestPullSecretsAndTheManagersDockerConfig(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	first, second := startPrivateRegistry(t, w), startPrivateRegistry(t, w)
	w.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: mirror}, type: kubernetes.io/dockerconfigjson,
  stringData: {.dockerconfigjson: %q}}`, first.dockerConfig()))
	runner := w.NewRunner()
	runner.WriteFile(".docker/config.json", second.dockerConfig())
	runner.Configure(harness.Config{Kubernetes: `image_pull_secrets = ["mirror"]`})
	runner.Start()

	image := first.push(t, w, "build")
	job := w.Submit(gitlab.JobSpec{Image: image, Services: []gitlab.M{{"name": second.push(t, w, "service")}}, Script: []string{"cat /origin", "@up"}, Hold: []string{"up"}})
	name := w.Reach(job, "up").Name
	w.Until("all containers run", func() bool {
		return w.Kubectl("get", "pod", name, "-o=jsonpath={.status.containerStatuses[*].ready}") == "true true true"
	})
	job.Release("up")
	w.Finish(job, gitlab.Success)
	assert.Contains(t, job.Lines(), image)
}

func TestEntrypointsAndFileOwners(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	image := w.Image("entrypoint", images.Spec{
		Files:      map[string]string{"/enter": "#!/bin/sh\necho \"entering with $GREETING\"\nsleep 1\nexport ENTERED=by-image\nexec \"$@\"\n"},
		Entrypoint: []string{"/enter"},
		User:       "1000:1000",
	})
	w.Start(harness.Config{})
	submit := func(flag string, entrypoint ...string) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{
			Script:    []string{`echo "entered: ${ENTERED:-no}"`, "stat -c 'file: %u:%g %a' README.md", "touch README.md new"},
			Payload:   gitlab.M{"image": gitlab.M{"name": image, "entrypoint": entrypoint}},
			Vars:      map[string]string{flag: "true", "GREETING": "$SECRET"},
			Variables: []gitlab.Variable{{Key: "SECRET", Value: "a-masked-greeting", Masked: true}},
		})
	}
	for name, tc := range map[string]struct {
		job  *gitlab.Job
		want []string
	}{
		"the image's entrypoint": {
			job:  submit("FF_KUBERNETES_HONOR_ENTRYPOINT"),
			want: []string{"entered: by-image", "entering with [MASKED]"},
		},
		"the job's entrypoint": {
			job:  submit("FF_KUBERNETES_HONOR_ENTRYPOINT", "env", "ENTERED=by-job", "sh", "-c"),
			want: []string{"entered: by-job", "file: 0:0 666"},
		},
		"no umask": {
			job:  submit("FF_DISABLE_UMASK_FOR_KUBERNETES_EXECUTOR"),
			want: []string{"entered: no", "file: 1000:1000 644"},
		},
	} {
		w.Run(name, func(t *testing.T) {
			w.Finish(tc.job, gitlab.Success)
			for _, text := range tc.want {
				assert.Contains(t, tc.job.Log(), text)
			}
		})
	}
}
