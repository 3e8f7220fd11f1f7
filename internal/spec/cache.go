package spec

import "context"

// CacheSigner grants one job access to objects of the remote cache, for as long as the job may last.
// A key is the object's name below the project's folder: cleaned, or hashed with its two-character prefix.
type CacheSigner interface {
	Download(ctx context.Context, key string) (CacheLink, error)
	Upload(ctx context.Context, key string, metadata map[string]string) (CacheLink, error)
}

// CacheLink leads the helper to one object: by presigned URLs, or by GoCloudURL with credentials in Env.
type CacheLink struct {
	URL     string
	HeadURL string
	Headers map[string]string // those that URL was signed with

	GoCloudURL string
	Env        map[string]string
}
