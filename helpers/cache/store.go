// Package cache is the manager's side of the distributed cache. It holds the storage credentials, and
// gives a job's pod only what opens one object for a limited time.
package cache

import (
	"context"
	"fmt"
	"mime"
	"path"
	"strconv"
	"strings"
	"time"

	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	// maxLifetime is the longest that S3 and GCS accept a signature for, and Azure a delegation key.
	maxLifetime = 7*24*time.Hour - clockSkew

	// clockSkew is how far the provider's clock may be from ours.
	clockSkew = 15 * time.Minute

	// signTimeout bounds the calls for credentials behind one link: a job can do without its cache.
	signTimeout = 30 * time.Second
)

// grant is the access that a link is to give.
type grant struct {
	object   string
	lifetime time.Duration
	upload   bool
	metadata map[string]string
}

// provider signs for one kind of storage. It is safe for concurrent use, and looks for credentials
// only when first asked.
type provider interface {
	link(ctx context.Context, g grant) (spec.CacheLink, error)
}

// Store is one runner's remote cache. It is safe for concurrent use.
type Store struct {
	provider provider
	prefix   string
}

// NewStore takes cache settings that the loader has checked, and makes no network call. It returns nil
// when they name no Type. metrics may be nil.
func NewStore(runner *common.RunnerConfig, metrics *Metrics) (*Store, error) {
	config := runner.Cache
	if config.Type == "" {
		return nil, nil // A nil Store is the usable absence of a remote cache.
	}
	if metrics == nil {
		metrics = NewMetrics(nil)
	}
	signer, err := newProvider(config, metrics, clock.RealClock{})
	if err != nil {
		return nil, err
	}
	store := &Store{provider: signer, prefix: config.Path}
	if !config.Shared {
		store.prefix = path.Join(config.Path, "runner", runner.ShortToken())
	}
	return store, nil
}

func newProvider(config common.CacheConfig, metrics *Metrics, clk clock.PassiveClock) (provider, error) {
	switch strings.ToLower(config.Type) {
	case "s3", "s3v2":
		return newS3(config.S3, metrics, clk), nil
	case "gcs", "gcsv2":
		return newGCS(config.GCS, config.MaxUploadedArchiveSize, clk), nil
	case "azure":
		return newAzure(config.Azure, clk)
	}
	return nil, fmt.Errorf("cache.Type: %q is none of s3, gcs and azure", config.Type)
}

// ForJob returns a signer that reaches the objects of the job's project and no others. A nil Store
// gives a nil signer.
func (s *Store) ForJob(job *spec.Job) spec.CacheSigner {
	if s == nil {
		return nil
	}
	folder := path.Join(s.prefix, "project", strconv.FormatInt(job.Info.ProjectID, 10))
	return projectSigner{
		provider: s.provider,
		folder:   strings.TrimLeft(folder, "/"),
		lifetime: min(job.Timeout(), maxLifetime),
	}
}

type projectSigner struct {
	provider provider
	folder   string
	lifetime time.Duration
}

func (p projectSigner) Download(ctx context.Context, key string) (spec.CacheLink, error) {
	return p.link(ctx, key, grant{})
}

func (p projectSigner) Upload(ctx context.Context, key string, metadata map[string]string) (spec.CacheLink, error) {
	encoded := make(map[string]string, len(metadata))
	for name, value := range metadata {
		// The value travels in a signed header, where only ASCII with single spaces arrives unchanged.
		encoded[strings.ToLower(name)] = mime.QEncoding.Encode("utf-8", strings.Join(strings.Fields(value), " "))
	}
	return p.link(ctx, key, grant{upload: true, metadata: encoded})
}

func (p projectSigner) link(ctx context.Context, key string, g grant) (spec.CacheLink, error) {
	g.object, g.lifetime = path.Join(p.folder, key), p.lifetime
	if !strings.HasPrefix(g.object, p.folder+"/") {
		return spec.CacheLink{}, fmt.Errorf("cache key %q names nothing inside the project's cache", key)
	}
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	return p.provider.link(ctx, g)
}
