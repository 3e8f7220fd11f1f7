package gocloud

import (
	"net/url"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// S3Scheme is the scheme of an S3 object's URL.
const S3Scheme = "s3"

// S3Bucket says how to reach a bucket, and how its new objects are encrypted.
type S3Bucket struct {
	Name       string
	Region     string
	Endpoint   string // empty for AWS
	PathStyle  bool
	DualStack  bool
	Accelerate bool
	Encryption types.ServerSideEncryption
	KMSKey     string
}

// ParseS3 is the reverse of S3Bucket.URL.
func ParseS3(address *url.URL) S3Bucket {
	query := address.Query()
	flag := func(name string) bool { return query.Get(name) == "true" }
	endpoint := query.Get("endpoint")
	return S3Bucket{
		Name: address.Host, Region: query.Get("region"), Endpoint: endpoint,
		PathStyle:  flag("use_path_style"),
		DualStack:  flag("dualstack") && endpoint == "",
		Accelerate: flag("accelerate") && endpoint == "",
		Encryption: types.ServerSideEncryption(query.Get("ssetype")), KMSKey: query.Get("kmskeyid"),
	}
}

// URL names an object of the bucket.
func (b S3Bucket) URL(key string) string {
	query := url.Values{}
	for name, value := range map[string]string{
		"awssdk":             "v2",
		"region":             b.Region,
		"endpoint":           b.Endpoint,
		"hostname_immutable": strconv.FormatBool(b.PathStyle && b.Endpoint != ""),
		"use_path_style":     strconv.FormatBool(b.PathStyle),
		"dualstack":          strconv.FormatBool(b.DualStack),
		"accelerate":         strconv.FormatBool(b.Accelerate),
		"ssetype":            string(b.Encryption),
		"kmskeyid":           b.KMSKey,
	} {
		if value != "" && value != "false" {
			query.Set(name, value)
		}
	}
	return new(url.URL{Scheme: S3Scheme, Host: b.Name, Path: "/" + key, RawQuery: query.Encode()}).String()
}

// Configure points a client at the bucket.
func (b S3Bucket) Configure(o *s3.Options) {
	o.Region, o.UsePathStyle, o.UseAccelerate = b.Region, b.PathStyle, b.Accelerate
	if b.Endpoint != "" {
		o.BaseEndpoint = &b.Endpoint
	}
	// The SDK refuses dual stack beside an endpoint, also one from AWS_ENDPOINT_URL.
	if b.DualStack && o.BaseEndpoint == nil {
		o.EndpointOptions.UseDualStackEndpoint = aws.DualStackEndpointStateEnabled
	}
	// Optional checksums add signed headers that other stores do not know, and archives have their own.
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
}

// PutInput describes the upload of an object, but for its body.
func (b S3Bucket) PutInput(name string, metadata map[string]string) *s3.PutObjectInput {
	input := &s3.PutObjectInput{Bucket: &b.Name, Key: &name, Metadata: metadata, ServerSideEncryption: b.Encryption}
	if b.KMSKey != "" {
		input.SSEKMSKeyId = &b.KMSKey
	}
	return input
}

// S3Key is the name of the object that a URL with this key leads to.
func S3Key(key string) string {
	return escape(key, func(rune) bool { return false })
}

// S3Env holds the credentials as variables. It blanks AWS_PROFILE, which a job may have set for itself.
func S3Env(keys aws.Credentials) map[string]string {
	return map[string]string{
		"AWS_ACCESS_KEY_ID":     keys.AccessKeyID,
		"AWS_SECRET_ACCESS_KEY": keys.SecretAccessKey,
		"AWS_SESSION_TOKEN":     keys.SessionToken,
		"AWS_PROFILE":           "",
	}
}

// ParseS3Env is the reverse of S3Env.
func ParseS3Env(get func(string) string) aws.Credentials {
	return aws.Credentials{
		AccessKeyID: get("AWS_ACCESS_KEY_ID"), SecretAccessKey: get("AWS_SECRET_ACCESS_KEY"), SessionToken: get("AWS_SESSION_TOKEN"),
	}
}
