package cacheclient

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/gocloud"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

func (s *session) azureObject(address *url.URL, key string) (*object, error) {
	container, signature := gocloud.ParseAzure(address, s.getenv)
	if container.Account == "" || signature == "" {
		return nil, errors.New("an azblob:// URL needs AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_SAS_TOKEN, in --env-file or the environment")
	}
	path := url.URL{Path: "/" + container.Name + "/" + gocloud.AzureKey(key), RawQuery: strings.TrimPrefix(signature, "?")}
	signed := container.ServiceURL() + path.String()
	client, err := blockblob.NewClientWithNoCredential(signed, &blockblob.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: s.client}})
	if err != nil {
		return nil, web.WithoutURL(err)
	}
	return &object{getURL: signed, headURL: signed, put: func(ctx context.Context, u upload) error {
		return azureError(s.putAzure(ctx, client, u))
	}}, nil
}

func (s *session) putAzure(ctx context.Context, client *blockblob.Client, u upload) error {
	metadata := map[string]*string{}
	for name, value := range u.metadata {
		metadata[name] = new(url.PathEscape(value))
	}
	chunks := chunksOf(u.size, max(s.ChunkSize, u.size/blockblob.MaxBlocks+1))
	if len(chunks) <= 1 {
		_, err := client.Upload(ctx, streaming.NopCloser(u.whole()), &blockblob.UploadOptions{Metadata: metadata})
		return err
	}

	// Another job may be staging blocks for this blob, and Azure wants all their IDs to be of one length:
	// that which the SDK's own uploads have.
	upload := rand.Text()
	blocks := make([]string, len(chunks))
	err := s.eachChunk(ctx, chunks, func(ctx context.Context, c chunk) error {
		blocks[c.index] = base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%.26s%038d", upload, c.index))
		_, err := client.StageBlock(ctx, blocks[c.index], streaming.NopCloser(u.part(c)), nil)
		return err
	})
	if err == nil {
		_, err = client.CommitBlockList(ctx, blocks, &blockblob.CommitBlockListOptions{Metadata: metadata})
	}
	return err
}

func azureError(err error) error {
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return &web.StatusError{Code: refusal.StatusCode, Message: refusal.ErrorCode}
	}
	return web.WithoutURL(err)
}
