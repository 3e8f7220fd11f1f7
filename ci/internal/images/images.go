// Package images builds container images from this machine's files, with no engine and no registry.
package images

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

var (
	basePackages = []string{"base-files", "bash", "dash", "coreutils"}
	// bulkyPackages are large, and no test needs them.
	bulkyPackages = []string{"locales", "postgresql-common", "postgresql-client-common", "libllvm14", "libllvm19"}
)

// A Spec describes an image. Unless it is Bare, it holds busybox with all its applets, /tmp, and the
// users root and ci (1000).
type Spec struct {
	// Programs go into /usr/bin with the libraries that they need. Bash is /bin/bash too, and git
	// brings its HTTP transport and submodule scripts.
	Programs []tools.Program
	// Copy maps paths in the image to files on this machine.
	Copy map[string]string
	// Files maps paths in the image to their content. All are executable.
	Files map[string]string
	// Packages are Debian's, unpacked with their dependencies. They take the place of busybox.
	Packages []string
	// Bare leaves busybox out, for an image with no shell.
	Bare bool

	Entrypoint, Cmd, Env []string
	User, WorkingDir     string
}

// Pause describes an image that only sleeps, as a pod's sandbox does.
func Pause() Spec {
	return Spec{User: "65535:65535", Entrypoint: []string{"sh", "-c", `trap "exit 0" TERM INT; sleep inf & wait`}}
}

// Helper describes an image laid out like the official helper's, around a static binary.
func Helper(binary string) Spec {
	return Spec{
		Programs: []tools.Program{tools.Bash, tools.Git},
		Copy:     map[string]string{"/usr/bin/gitlab-runner-helper": binary},
		Files:    map[string]string{"/usr/bin/gitlab-runner-build": "#!/bin/bash\numask 0000\nexec /bin/bash\n"},
	}
}

// Build makes the image. Busybox and each program are layers of their own, which images share.
func Build(ctx context.Context, spec Spec) (v1.Image, error) {
	trees, err := spec.trees(ctx)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: spec.config(),
	})
	if err != nil {
		return nil, err
	}
	for _, files := range trees {
		layer, err := files.layer()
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

func (s Spec) config() v1.Config {
	config := v1.Config{
		Env:        append([]string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, s.Env...),
		Entrypoint: s.Entrypoint, Cmd: s.Cmd, User: s.User, WorkingDir: s.WorkingDir,
	}
	if len(s.Entrypoint) == 0 && len(s.Cmd) == 0 {
		config.Cmd = []string{"sh"}
	}
	return config
}

func (s Spec) trees(ctx context.Context) ([]tree, error) {
	var trees []tree
	if !s.Bare {
		base, err := s.baseTree(ctx)
		if err != nil {
			return nil, err
		}
		trees = append(trees, base)
	}
	for _, program := range s.Programs {
		files, err := programTree(ctx, program)
		if err != nil {
			return nil, fmt.Errorf("adding %s: %w", program.Name, err)
		}
		trees = append(trees, files)
	}
	own := tree{}
	for target, content := range s.Files {
		own[target] = entry{kind: tar.TypeReg, mode: 0o755, content: []byte(content)}
	}
	for target, source := range s.Copy {
		if err := own.copy(source, target); err != nil {
			return nil, err
		}
	}
	if len(own) > 0 {
		trees = append(trees, own)
	}
	return trees, nil
}

func (s Spec) baseTree(ctx context.Context) (tree, error) {
	if len(s.Packages) == 0 {
		return busyboxTree(ctx)
	}
	return debianTree(ctx, tools.PackageSet{
		Architecture: runtime.GOARCH, Install: slices.Concat(basePackages, s.Packages), Without: slices.Concat(unusedPackages, bulkyPackages),
	})
}

// layer is left uncompressed: it only travels to a containerd on the same disk.
func (t tree) layer() (v1.Layer, error) {
	archive, err := t.archive()
	return static.NewLayer(archive, types.DockerUncompressedLayer), err
}

func (t tree) archive() ([]byte, error) {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, path := range slices.Sorted(maps.Keys(t)) {
		e := t[path]
		header := &tar.Header{Name: strings.TrimPrefix(path, "/"), Typeflag: e.kind, Mode: e.mode, Uid: e.owner, Linkname: e.link, Size: int64(len(e.content))}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return buffer.Bytes(), nil
}
