package common

import (
	"cmp"
	"net/url"
	"strings"

	"k8s.io/utils/ptr"
)

// CacheConfig is [runners.cache]: where job caches are kept between pods.
type CacheConfig struct {
	Type      string `toml:"Type" oneof:"s3 s3v2 gcs gcsv2 azure" help:"Object store for caches; without one a cache ends with its pod."`
	Path      string `toml:"Path" help:"Prefix of the objects' names."`
	Shared    bool   `toml:"Shared" help:"Share caches between runners."`
	RedactURL bool   `toml:"RedactURL" help:"Keep the cache's address out of job logs."`

	MaxUploadedArchiveSize int64 `toml:"MaxUploadedArchiveSize" env:"CACHE_MAXIMUM_UPLOADED_ARCHIVE_SIZE" check:"any" help:"Largest archive uploaded, in bytes; 0 is no limit."`

	S3    CacheS3Config    `toml:"s3"`
	GCS   CacheGCSConfig   `toml:"gcs"`
	Azure CacheAzureConfig `toml:"azure"`
}

// CacheS3Config is [runners.cache.s3].
type CacheS3Config struct {
	ServerAddress  string `toml:"ServerAddress" help:"Host and port of an S3-compatible server; else AWS."`
	BucketName     string `toml:"BucketName" help:"Bucket that holds the caches."`
	BucketLocation string `toml:"BucketLocation" help:"Region of the bucket; else it is asked, then us-east-1."`
	Insecure       bool   `toml:"Insecure" help:"Use HTTP in place of HTTPS."`
	DualStack      *bool  `toml:"DualStack" help:"Use AWS's endpoints for both IPv4 and IPv6."`
	PathStyle      *bool  `toml:"PathStyle" help:"Put the bucket in the path, not the host name; else judged from ServerAddress."`
	Accelerate     bool   `toml:"Accelerate" help:"Use S3 Transfer Acceleration."`

	AuthenticationType string `toml:"AuthenticationType" help:"access-key or iam; else access-key when the address and both keys are set."`
	AccessKey          string `toml:"AccessKey" help:"ID of the access key."`
	SecretKey          string `toml:"SecretKey" help:"Secret of the access key."`
	SessionToken       string `toml:"SessionToken" help:"Token that goes with a temporary access key."`

	ServerSideEncryption      string `toml:"ServerSideEncryption" help:"S3, KMS or DSSE-KMS."`
	ServerSideEncryptionKeyID string `toml:"ServerSideEncryptionKeyID" help:"Alias, ID or ARN of the KMS key."`

	RoleARN       string `toml:"RoleARN" help:"Role assumed to give a job short-lived access to one object."`
	UploadRoleARN string `toml:"UploadRoleARN" help:"As RoleARN, for uploads only."`

	AssumeRoleMaxConcurrency            int  `toml:"AssumeRoleMaxConcurrency" check:"any" help:"Most AssumeRole calls at once; below 0 is no limit."`
	DisableAssumeRoleCredentialsCaching bool `toml:"DisableAssumeRoleCredentialsCaching" help:"Call AssumeRole for every transfer."`
}

// CacheGCSConfig is [runners.cache.gcs].
type CacheGCSConfig struct {
	BucketName      string `toml:"BucketName" help:"Bucket that holds the caches."`
	AccessID        string `toml:"AccessID" help:"Service account that signs; else the workload identity."`
	PrivateKey      string `toml:"PrivateKey" help:"PEM key of that service account."`
	CredentialsFile string `toml:"CredentialsFile" env:"GOOGLE_APPLICATION_CREDENTIALS" help:"JSON key file, used unless AccessID and PrivateKey are set."`
	UniverseDomain  string `toml:"UniverseDomain" help:"Domain of a Google cloud other than googleapis.com."`
}

// CacheAzureConfig is [runners.cache.azure].
type CacheAzureConfig struct {
	AccountName   string `toml:"AccountName" help:"Storage account that holds the container."`
	AccountKey    string `toml:"AccountKey" help:"Key of the account; else the workload identity."`
	ContainerName string `toml:"ContainerName" help:"Container that holds the caches."`
	StorageDomain string `toml:"StorageDomain" help:"Domain of the storage endpoints."`
}

// Endpoint returns ServerAddress as a URL, or nil when it is unset. ok is false when it is no address.
func (s *CacheS3Config) Endpoint() (endpoint *url.URL, ok bool) {
	address := s.ServerAddress
	switch {
	case address == "":
		return nil, true
	case strings.Contains(address, "://"):
	case s.Insecure:
		address = "http://" + address
	default:
		address = "https://" + address
	}
	endpoint, err := url.Parse(strings.TrimRight(address, "/"))
	defaultPorts := map[string]string{"http": ":80", "https": ":443"}
	if err != nil || endpoint.Host == "" || defaultPorts[endpoint.Scheme] == "" {
		return nil, false
	}
	// Proxies drop a default port from the Host header, which is signed.
	endpoint.Host = strings.TrimSuffix(endpoint.Host, defaultPorts[endpoint.Scheme])
	return endpoint, true
}

// Encryption returns ServerSideEncryption as S3's API spells it. ok is false when it names no method.
func (s *CacheS3Config) Encryption() (method string, ok bool) {
	switch strings.ToUpper(s.ServerSideEncryption) {
	case "":
		return "", true
	case "S3", "AES256":
		return "AES256", true
	case "KMS", "AWS:KMS":
		return "aws:kms", true
	case "DSSE-KMS", "AWS:KMS:DSSE":
		return "aws:kms:dsse", true
	}
	return "", false
}

// GetDualStack reports whether AWS's dual-stack endpoints are used.
func (s *CacheS3Config) GetDualStack() bool { return ptr.Deref(s.DualStack, true) }

// GetAssumeRoleMaxConcurrency returns the cap on AssumeRole calls in flight.
func (s *CacheS3Config) GetAssumeRoleMaxConcurrency() int {
	return positiveOr(s.AssumeRoleMaxConcurrency, 5)
}

// GetStorageDomain returns the domain of the storage endpoints.
func (a *CacheAzureConfig) GetStorageDomain() string {
	return cmp.Or(a.StorageDomain, "blob.core.windows.net")
}
