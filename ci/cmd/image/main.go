// Command image builds the OCI image around the binaries that it is given, and can push it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/credits"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/images"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/progress"
)

const annotation = "org.opencontainers.image."

var (
	out      = flag.String("out", "dist/image", "write an OCI layout to this `folder`")
	push     = flag.String("push", "", "also push to this `registry/repository:tag`")
	sources  = flag.String("sources", "", "take packages from the apt sources in this `file`, not this machine's")
	version  = flag.String("version", "development", "the version, for the image's labels")
	revision = flag.String("revision", "HEAD", "the commit, for the image's labels")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	// Strictness keeps a name with no registry from going to Docker Hub.
	tag, err := name.NewTag(*push, name.StrictValidation)
	if err != nil && *push != "" {
		return fmt.Errorf("cannot push to %q: write it as registry.example.com/gitlab-runner:1.0", *push)
	}
	release, err := describe(ctx)
	if err != nil {
		return err
	}
	var index v1.ImageIndex
	err = progress.Step("Building the image in "+*out, func() error {
		index, err = release.Build(ctx)
		if err != nil {
			return err
		}
		return save(index)
	})
	if err != nil || *push == "" {
		return err
	}
	if err := progress.Step("Pushing "+*push, func() error { return images.Push(ctx, tag, index) }); err != nil {
		return err
	}
	digest, err := index.Digest()
	fmt.Printf("%s@%s\n", tag, digest)
	return err
}

func describe(ctx context.Context) (release images.Release, err error) {
	if flag.NArg() == 0 {
		return release, errors.New("usage: image [flags] BINARY...")
	}
	release.Binaries = flag.Args()
	release.Labels = map[string]string{annotation + "title": "gitlab-runner", annotation + "version": *version, annotation + "revision": *revision}
	if *sources != "" {
		release.Sources, err = filepath.Abs(*sources)
		if err != nil {
			return release, err
		}
		if _, err := os.Stat(release.Sources); err != nil {
			return release, fmt.Errorf("reading the apt sources: %w", err)
		}
	}
	release.Licences, err = credits.Licences(ctx)
	return release, err
}

func save(index v1.ImageIndex) error {
	folder, err := layout.Write(*out, empty.Index)
	if err != nil {
		return err
	}
	return folder.AppendIndex(index, layout.WithAnnotations(map[string]string{annotation + "ref.name": *version}))
}
