package images

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	_ "embed"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

//go:embed entrypoint.sh
var entrypoint string

// releasePackages serve upstream's chart, the helper's scripts, and the hooks that users run there.
var releasePackages = []string{
	"base-files", "netbase", "ca-certificates", "tzdata", "dumb-init", "tini",
	"bash", "dash", "coreutils", "findutils", "grep", "sed", "mawk", "tar", "gzip", "hostname", "procps", "util-linux",
	"curl", "git", "git-lfs", "openssh-client",
}

// unusedPackages are needed only by installation scripts, or by programs that nobody calls here.
var unusedPackages = []string{
	"adduser", "debconf", "dpkg", "init-system-helpers", "liberror-perl", "libpam-modules", "libpam-runtime",
	"passwd", "perl", "util-linux-extra",
}

// The user has one ID in upstream's Alpine image and another in its Ubuntu image. Chart values hold either.
const (
	runnerUID = 100
	passwd    = `root:x:0:0::/root:/bin/bash
gitlab-runner:x:100:65533::/home/gitlab-runner:/bin/bash
gitlab-runner-999:x:999:999::/home/gitlab-runner:/bin/bash
nobody:x:65534:65534::/nonexistent:/bin/false
`
	group = "root:x:0:\ngitlab-runner-999:x:999:\ngitlab-runner:x:65533:\nnogroup:x:65534:\n"
)

// A Release describes the image that users run, both as the manager and as the helper.
type Release struct {
	// Binaries holds a static gitlab-runner for each architecture.
	Binaries []string
	// Licences is the text of the licences that the binary is under.
	Licences string
	Labels   map[string]string
	// Sources is a file of apt sources. Default: this machine's.
	Sources string
}

// Build makes an image for each binary, and returns the index that joins them.
func (r Release) Build(ctx context.Context) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, binary := range r.Binaries {
		architecture, err := architectureOf(binary)
		if err != nil {
			return nil, err
		}
		image, err := r.image(ctx, binary, architecture)
		if err != nil {
			return nil, fmt.Errorf("building the image for %s: %w", architecture, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	return index, nil
}

// Push uploads an index, with the login that `docker login` or `podman login` has saved.
func Push(ctx context.Context, tag name.Tag, index v1.ImageIndex) error {
	return remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

func architectureOf(binary string) (string, error) {
	file, err := elf.Open(binary)
	if err != nil {
		return "", fmt.Errorf("%s is no Linux program: %w", binary, err)
	}
	defer file.Close()
	switch file.Machine {
	case elf.EM_X86_64:
		return "amd64", nil
	case elf.EM_AARCH64:
		return "arm64", nil
	default:
		return "", fmt.Errorf("%s is for %s, not amd64 or arm64", binary, file.Machine)
	}
}

// image keeps the binary in a layer of its own, which is all that nodes pull at most upgrades.
func (r Release) image(ctx context.Context, binary, architecture string) (v1.Image, error) {
	base, err := debianTree(ctx, tools.PackageSet{Architecture: architecture, Install: releasePackages, Without: unusedPackages, Sources: r.Sources})
	if err != nil {
		return nil, err
	}
	own, err := r.ownTree(binary)
	if err != nil {
		return nil, err
	}
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(blank, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}, Config: r.config(),
	})
	if err != nil {
		return nil, err
	}
	for _, files := range []tree{base, own} {
		layer, err := files.compressedLayer()
		if err != nil {
			return nil, err
		}
		image, err = mutate.AppendLayers(image, layer)
		if err != nil {
			return nil, err
		}
	}
	return image, nil
}

// config names no user. The helper must read whatever a job's root has written, and charts choose
// the manager's user themselves.
func (r Release) config() v1.Config {
	return v1.Config{
		Env:        []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		Entrypoint: []string{"/usr/bin/dumb-init", "/entrypoint"},
		Cmd:        []string{"run", "--working-directory=/home/gitlab-runner"},
		// SIGTERM would abort the running jobs at every rollout.
		StopSignal: "SIGQUIT",
		Labels:     r.Labels,
	}
}

func (r Release) ownTree(binary string) (tree, error) {
	program, err := os.ReadFile(binary)
	return tree{
		"/entrypoint":                   {kind: tar.TypeReg, mode: 0o755, content: []byte(entrypoint)},
		"/usr/bin/gitlab-runner":        {kind: tar.TypeReg, mode: 0o755, content: program},
		"/usr/bin/gitlab-runner-helper": symlink("gitlab-runner"),
		"/usr/bin/awk":                  symlink("mawk"),
		"/usr/local/bin/tini":           symlink("/usr/bin/tini"),
		"/etc/passwd":                   textFile(passwd),
		"/etc/group":                    textFile(group),
		"/etc/nsswitch.conf":            textFile("passwd: files\ngroup: files\nhosts: files dns\n"),
		"/etc/gitlab-runner":            {kind: tar.TypeDir, mode: 0o755},
		"/home/gitlab-runner":           {kind: tar.TypeDir, mode: 0o775, owner: runnerUID},

		"/usr/share/doc/gitlab-runner/copyright": textFile(r.Licences),
	}, err
}

func (t tree) compressedLayer() (v1.Layer, error) {
	archive, err := t.archive()
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
