package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

// tagWords has the words by which the official helper's tags, and so those of its mirrors, name an architecture.
var tagWords = map[string]string{
	"x86_64": "amd64", "amd64": "amd64", "arm64": "arm64", "arm": "arm", "s390x": "s390x", "ppc64le": "ppc64le", "riscv64": "riscv64",
}

// imageArchitectures returns those that a container's image is built for, and whether its "manifest" or its
// "tag" says so. The tag counts for the official helper, and where the registry gives no answer.
func imageArchitectures(ctx context.Context, c *corev1.Container, secrets []pullSecret) (built []string, source string, err error) {
	ref, err := name.ParseReference(c.Image)
	if err != nil {
		return nil, "", err
	}
	tagged := architectureInTag(ref.Identifier())
	switch {
	case tagged != "" && ref.Context().Name() == version.HelperRepository:
	case c.ImagePullPolicy == corev1.PullNever:
		err = errors.New("its pull policy is never, so no registry has a say")
	default:
		built, err = askRegistry(ctx, ref, authFor(c.Image, secrets))
	}
	switch {
	case len(built) > 0:
		return built, "manifest", nil
	case tagged != "":
		return []string{tagged}, "tag", nil
	}
	return nil, "", err
}

func architectureInTag(tag string) string {
	for word := range strings.SplitSeq(tag, "-") {
		if arch, ok := tagWords[word]; ok {
			return arch
		}
	}
	return ""
}

// authFor returns the first login of the pod's pull Secrets for image, or else the manager's Docker config.
func authFor(image string, secrets []pullSecret) remote.Option {
	for _, secret := range secrets {
		if login, found := registryauth.LoginFor(secret.logins(), image); found {
			return remote.WithAuth(authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Password, Auth: login.Auth}))
		}
	}
	return remote.WithAuthFromKeychain(authn.DefaultKeychain)
}

// askRegistry returns the architectures of an image, or of the Linux images in an index. It reads no layer.
func askRegistry(ctx context.Context, ref name.Reference, auth remote.Option) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	found, err := remote.Get(ref, auth, remote.WithContext(ctx), remote.WithUserAgent(version.UserAgent()),
		remote.WithRetryPredicate(func(error) bool { return false }))
	if err != nil {
		return nil, err
	}
	read := architectureOfImage
	if found.MediaType.IsIndex() {
		read = architecturesOfIndex
	}
	built, err := read(found)
	built = slices.DeleteFunc(built, func(arch string) bool { return arch == "" })
	if err == nil && len(built) == 0 {
		return nil, errors.New("its manifest names no architecture for Linux")
	}
	return built, err
}

func architectureOfImage(found *remote.Descriptor) ([]string, error) {
	image, err := found.Image()
	if err != nil {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	return []string{config.Architecture}, nil
}

func architecturesOfIndex(found *remote.Descriptor) ([]string, error) {
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	built := sets.New[string]()
	for _, entry := range manifest.Manifests {
		if entry.Platform != nil && entry.Platform.OS == "linux" {
			built.Insert(entry.Platform.Architecture)
		}
	}
	return sets.List(built), nil
}
