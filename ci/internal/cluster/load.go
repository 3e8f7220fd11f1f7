package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
)

// Load puts an image on every node, unless it is there already. The tag must not be "latest", for
// which the kubelet would insist on a pull.
func (c *Cluster) Load(ctx context.Context, reference string, image v1.Image) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	id, err := image.ConfigName()
	if err != nil {
		return err
	}
	record := c.imageRecord(reference)
	lock, err := host.Lock(record)
	if err != nil {
		return err
	}
	defer lock.Close()
	if loaded, _ := os.ReadFile(record); string(loaded) == id.String() {
		return nil
	}

	archive := record + ".tar"
	defer os.Remove(archive)
	if err := tarball.WriteToFile(archive, tag, image); err != nil {
		return err
	}
	if err := c.ctr(ctx, "images", "import", archive); err != nil {
		return fmt.Errorf("loading %s: %w", reference, err)
	}
	return os.WriteFile(record, []byte(id.String()), 0o600)
}

// Unload takes an image off every node.
func (c *Cluster) Unload(ctx context.Context, reference string) error {
	id, err := os.ReadFile(c.imageRecord(reference))
	if err != nil {
		return err
	}
	// containerd keeps a second name, the image's ID, which alone would keep its layers.
	if err := c.ctr(ctx, "images", "remove", reference, string(id)); err != nil {
		return err
	}
	return os.Remove(c.imageRecord(reference))
}

func (c *Cluster) imageRecord(reference string) string {
	return c.path("images", url.PathEscape(reference))
}

// ctr runs a containerd command on all nodes at once.
func (c *Cluster) ctr(ctx context.Context, args ...string) error {
	faults := make([]error, len(Nodes))
	var group sync.WaitGroup
	for i, node := range Nodes {
		group.Go(func() {
			target := []string{"--address", c.path(node, "containerd.sock"), "--namespace", "k8s.io"}
			_, faults[i] = host.Output(exec.CommandContext(ctx, c.path("bin", "ctr"), append(target, args...)...))
		})
	}
	group.Wait()
	return errors.Join(faults...)
}
