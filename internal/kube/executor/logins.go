package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitlabrunner/gitlab-runner/executors/kubernetes/podspec"
	"github.com/gitlabrunner/gitlab-runner/internal/credhelper"
	"github.com/gitlabrunner/gitlab-runner/internal/job"
	"github.com/gitlabrunner/gitlab-runner/internal/jobpod"
	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// The limits on one call of a credential helper, and on all calls for one pod.
const (
	helperTimeout     = 20 * time.Second
	allHelpersTimeout = time.Minute
)

// dockerConfig returns the manager's own registry logins, if it has any.
func dockerConfig() []byte {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	for _, name := range []string{".docker/config.json", ".dockercfg"} {
		if content, err := os.ReadFile(filepath.Join(home, name)); err == nil {
			return content
		}
	}
	return nil
}

// helperLogins is a planned pod whose Create first asks the credential helpers. Until then no program is run,
// and their logins go nowhere but into the plan's Secret.
type helperLogins struct {
	job.Pod

	job  *spec.Job
	opts podspec.Options
	// plan is the one that Pod creates.
	plan      *podspec.Plan
	jobLog    jobpod.Log
	runnerLog logrus.FieldLogger
}

// Create implements job.Pod.
func (h *helperLogins) Create(ctx context.Context) error {
	// Planning has reported what is wrong with the sources.
	sources, _, _ := registryauth.Read(h.job, h.opts.DockerConfig)
	if !sources.NamesHelper() || h.job.Runner.Kubernetes.UseServiceAccountImagePullSecrets {
		return h.Pod.Create(ctx)
	}
	asking, cancel := context.WithTimeoutCause(ctx, allHelpersTimeout, fmt.Errorf("the helpers of one pod may take %s together", allHelpersTimeout))
	defer cancel()
	h.opts.Logins = sources.Logins(imagesOf(&h.plan.Pod.Spec), func(request registryauth.Request) registryauth.Login { return h.ask(asking, request) })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	plan, err := podspec.ForJob(h.job, h.opts)
	if err != nil {
		return err
	}
	*h.plan = *plan
	return h.Pod.Create(ctx)
}

func (h *helperLogins) ask(ctx context.Context, request registryauth.Request) registryauth.Login {
	ctx, cancel := context.WithTimeoutCause(ctx, helperTimeout, fmt.Errorf("it did not answer within %s", helperTimeout))
	defer cancel()
	login, err := credhelper.Get(ctx, request)
	if failure, ok := errors.AsType[*credhelper.Error](err); ok {
		warning := fmt.Sprintf("The credential helper %.100q gave no login for %s: %.300v", request.Helper, request.Address, failure)
		h.jobLog.Warnf("%s", warning)
		h.runnerLog.WithField("stderr", fmt.Sprintf("%.1000s", failure.Stderr)).Warn(warning)
	}
	return login
}

// imagesOf includes the images that pod_spec patches have added.
func imagesOf(pod *corev1.PodSpec) []string {
	var images []string
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		images = append(images, container.Image)
	}
	for _, volume := range pod.Volumes {
		if volume.Image != nil {
			images = append(images, volume.Image.Reference)
		}
	}
	return images
}
