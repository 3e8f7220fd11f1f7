package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/gocloud"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	defaultRegion = "us-east-1"

	// guessLifetime is how long defaultRegion stands in for a bucket that did not tell its own.
	guessLifetime = time.Minute

	// credentialMargin renews a workload identity's credentials early: a URL dies with the credentials
	// that signed it.
	credentialMargin = 10 * time.Minute
)

type s3Provider struct {
	config     common.CacheS3Config
	bucket     gocloud.S3Bucket // its Region is as configured, and may be empty
	staticKeys bool
	clock      clock.PassiveClock
	session    *lazy[s3Session]
	roles      *roleSessions
}

// s3Session holds the clients for the bucket's region.
type s3Session struct {
	bucket    gocloud.S3Bucket
	presigner *s3.PresignClient
	sts       *sts.Client
	guessed   time.Time // when the region was guessed; zero if it is known
}

func newS3(config common.CacheS3Config, metrics *Metrics, clk clock.PassiveClock) *s3Provider {
	return &s3Provider{
		config: config, bucket: s3Bucket(config), staticKeys: usesStaticKeys(config), clock: clk,
		session: newLazy[s3Session](),
		roles:   newRoleSessions(config, metrics, clk),
	}
}

func usesStaticKeys(config common.CacheS3Config) bool {
	if config.AuthenticationType == "" {
		return config.AccessKey != "" && config.SecretKey != "" && config.ServerAddress != ""
	}
	return strings.EqualFold(config.AuthenticationType, "access-key")
}

func s3Bucket(config common.CacheS3Config) gocloud.S3Bucket {
	endpoint, _ := config.Endpoint()
	encryption, _ := config.Encryption()
	bucket := gocloud.S3Bucket{
		Name: config.BucketName, Region: config.BucketLocation, Encryption: types.ServerSideEncryption(encryption),
		PathStyle: ptr.Deref(config.PathStyle, needsPathStyle(endpoint, config.BucketName)),
	}
	if strings.HasPrefix(encryption, "aws:kms") {
		bucket.KMSKey = config.ServerSideEncryptionKeyID
	}
	// The global AWS address means "AWS": the SDK must pick the regional one.
	if endpoint == nil || endpoint.String() == "https://s3.amazonaws.com" {
		bucket.DualStack, bucket.Accelerate = config.GetDualStack(), config.Accelerate
	} else {
		bucket.Endpoint = endpoint.String()
	}
	return bucket
}

// needsPathStyle is true unless the provider is known to serve buckets as subdomains.
func needsPathStyle(endpoint *url.URL, bucket string) bool {
	if endpoint == nil {
		return false
	}
	if endpoint.Scheme == "https" && strings.Contains(bucket, ".") {
		return true // A wildcard certificate covers one label.
	}
	host := endpoint.Hostname()
	onAWS := strings.HasSuffix(host, ".amazonaws.com") || strings.HasSuffix(host, ".amazonaws.com.cn")
	isS3 := strings.HasPrefix(host, "s3") || strings.Contains(host, ".s3.")
	subdomains := (onAWS && isS3) || host == "storage.googleapis.com" || strings.HasSuffix(host, ".aliyuncs.com")
	return !subdomains
}

func (p *s3Provider) link(ctx context.Context, g grant) (spec.CacheLink, error) {
	session, err := p.session.get(ctx, func(s *s3Session) bool {
		return s.guessed.IsZero() || p.clock.Since(s.guessed) < guessLifetime
	}, p.connect)
	if err != nil {
		return spec.CacheLink{}, err
	}

	role := p.config.RoleARN
	if g.upload {
		role = cmp.Or(role, p.config.UploadRoleARN)
	}
	if role != "" {
		keys, err := p.roles.get(ctx, session.sts, role, sessionPolicy(session.bucket, g), g.lifetime)
		return spec.CacheLink{GoCloudURL: session.bucket.URL(g.object), Env: gocloud.S3Env(keys)}, err
	}

	link, err := session.presign(ctx, g)
	if err != nil {
		return spec.CacheLink{}, fmt.Errorf("signing for S3 bucket %s: %w", p.bucket.Name, err)
	}
	return link, nil
}

func (p *s3Provider) connect(ctx context.Context) (*s3Session, error) {
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithRegion(cmp.Or(p.bucket.Region, defaultRegion)),
		awsconfig.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = credentialMargin }),
	}
	if p.staticKeys {
		keys := credentials.NewStaticCredentialsProvider(p.config.AccessKey, p.config.SecretKey, p.config.SessionToken)
		options = append(options, awsconfig.WithCredentialsProvider(keys))
	}
	config, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("loading the AWS configuration: %w", err)
	}

	session := &s3Session{bucket: p.bucket}
	if session.bucket.Region == "" {
		session.bucket.Region = askRegion(ctx, config, p.bucket)
	}
	if session.bucket.Region == "" {
		session.bucket.Region, session.guessed = defaultRegion, p.clock.Now()
	}
	config.Region = session.bucket.Region
	session.presigner = s3.NewPresignClient(s3.NewFromConfig(config, session.bucket.Configure))
	session.sts = sts.NewFromConfig(config)
	return session, nil
}

// askRegion returns "" if the bucket does not tell its region.
func askRegion(ctx context.Context, config aws.Config, bucket gocloud.S3Bucket) string {
	ctx, cancel := context.WithTimeout(ctx, signTimeout/3)
	defer cancel()

	bucket.Region, bucket.Accelerate = config.Region, false
	answer, err := s3.NewFromConfig(config, bucket.Configure).GetBucketLocation(ctx, &s3.GetBucketLocationInput{Bucket: &bucket.Name})
	if refusal, ok := errors.AsType[*awshttp.ResponseError](err); ok && refusal.Response != nil {
		return refusal.Response.Header.Get("X-Amz-Bucket-Region")
	}
	switch {
	case err != nil:
		return ""
	case answer.LocationConstraint == types.BucketLocationConstraintEu:
		return "eu-west-1"
	}
	return cmp.Or(string(answer.LocationConstraint), defaultRegion)
}

func (s *s3Session) presign(ctx context.Context, g grant) (spec.CacheLink, error) {
	lifetime := s3.WithPresignExpires(g.lifetime)
	head, err := s.presigner.PresignHeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket.Name, Key: &g.object}, lifetime)
	if err != nil {
		return spec.CacheLink{}, err
	}
	if !g.upload {
		get, err := s.presigner.PresignGetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket.Name, Key: &g.object}, lifetime)
		if err != nil {
			return spec.CacheLink{}, err
		}
		return spec.CacheLink{URL: get.URL, HeadURL: head.URL}, nil
	}

	put, err := s.presigner.PresignPutObject(ctx, s.bucket.PutInput(g.object, g.metadata), lifetime)
	if err != nil {
		return spec.CacheLink{}, err
	}
	put.SignedHeader.Del("Host")
	headers := map[string]string{}
	for name := range put.SignedHeader {
		headers[name] = put.SignedHeader.Get(name)
	}
	return spec.CacheLink{URL: put.URL, HeadURL: head.URL, Headers: headers}, nil
}
