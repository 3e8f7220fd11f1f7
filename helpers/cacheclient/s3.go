package cacheclient

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/gocloud"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/web"
)

const (
	minS3Part  = 5 << 20
	maxS3Parts = 10_000

	// s3LinkLifetime is that of the role session behind the links.
	s3LinkLifetime = time.Hour
	abortTimeout   = 10 * time.Second
)

// s3Object uses the given credentials and nothing else of the environment, which is the job's: its
// AWS_ENDPOINT_URL or AWS_PROFILE are meant for its own work.
func (s *session) s3Object(ctx context.Context, address *url.URL, key string) (*object, error) {
	keys := gocloud.ParseS3Env(s.getenv)
	if !keys.HasKeys() {
		return nil, errors.New("an s3:// URL needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in --env-file or the environment")
	}
	bucket, name := gocloud.ParseS3(address), gocloud.S3Key(key)
	bucket.Region = cmp.Or(bucket.Region, s.getenv("AWS_REGION"), "us-east-1")
	client := s3.New(s3.Options{Credentials: credentials.StaticCredentialsProvider{Value: keys}, HTTPClient: s.client}, bucket.Configure)

	presigner := s3.NewPresignClient(client, s3.WithPresignExpires(s3LinkLifetime))
	get, err := presigner.PresignGetObject(ctx, &s3.GetObjectInput{Bucket: &bucket.Name, Key: &name})
	if err != nil {
		return nil, err
	}
	head, err := presigner.PresignHeadObject(ctx, &s3.HeadObjectInput{Bucket: &bucket.Name, Key: &name})
	if err != nil {
		return nil, err
	}
	return &object{getURL: get.URL, headURL: head.URL, put: func(ctx context.Context, u upload) error {
		return s3Error(s.putS3(ctx, client, bucket.PutInput(name, u.metadata), u))
	}}, nil
}

// unsignedPayload saves reading each part twice, as the SDK does by itself over HTTPS.
func unsignedPayload(o *s3.Options) {
	o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
}

// putS3 reads the parts straight from the file, where the SDK's uploader would hold each in memory.
func (s *session) putS3(ctx context.Context, client *s3.Client, input *s3.PutObjectInput, u upload) error {
	chunks := chunksOf(u.size, max(s.ChunkSize, minS3Part, u.size/maxS3Parts+1))
	if len(chunks) <= 1 {
		input.Body = u.whole()
		_, err := client.PutObject(ctx, input, unsignedPayload)
		return err
	}

	started, err := client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket: input.Bucket, Key: input.Key, Metadata: input.Metadata,
		ServerSideEncryption: input.ServerSideEncryption, SSEKMSKeyId: input.SSEKMSKeyId,
	})
	if err != nil {
		return err
	}
	parts := make([]types.CompletedPart, len(chunks))
	err = s.eachChunk(ctx, chunks, func(ctx context.Context, c chunk) error {
		number := int32(c.index + 1) // At most maxS3Parts.
		sent, err := client.UploadPart(ctx, &s3.UploadPartInput{
			Bucket: input.Bucket, Key: input.Key, UploadId: started.UploadId, PartNumber: &number, Body: u.part(c),
		}, unsignedPayload)
		if err == nil {
			parts[c.index] = types.CompletedPart{PartNumber: &number, ETag: sent.ETag}
		}
		return err
	})
	if err == nil {
		_, err = client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
			Bucket: input.Bucket, Key: input.Key, UploadId: started.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		})
	}
	if err != nil { // Parts left behind are billed.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_, _ = client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: input.Bucket, Key: input.Key, UploadId: started.UploadId})
	}
	return err
}

func s3Error(err error) error {
	answer, answered := errors.AsType[*awshttp.ResponseError](err)
	refusal, explained := errors.AsType[smithy.APIError](err)
	if !answered || !explained {
		return web.WithoutURL(err)
	}
	return &web.StatusError{Code: answer.HTTPStatusCode(), Message: refusal.ErrorCode() + ": " + refusal.ErrorMessage()}
}
