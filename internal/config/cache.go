package config

import (
	"encoding/base64"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// checkCache looks only at the table that Type names: real files also hold the others, empty.
func checkCache(r *report, at string, cache *common.CacheConfig) {
	switch cache.Type {
	case "s3", "s3v2":
		checkS3(r, at+".s3", &cache.S3)
	case "gcs", "gcsv2":
		checkRequired(r, at+".gcs.BucketName", cache.GCS.BucketName, "this Type of cache")
		if cache.GCS.PrivateKey != "" && cache.GCS.CredentialsFile == "" {
			checkRequired(r, at+".gcs.AccessID", cache.GCS.AccessID, "PrivateKey")
		}
	case "azure":
		checkRequired(r, at+".azure.AccountName", cache.Azure.AccountName, "this Type of cache")
		checkRequired(r, at+".azure.ContainerName", cache.Azure.ContainerName, "this Type of cache")
		if _, err := base64.StdEncoding.DecodeString(strings.TrimSpace(cache.Azure.AccountKey)); err != nil {
			r.fault(at+".azure.AccountKey", "is not the base64 text that Azure gives")
		}
	}
}

func checkS3(r *report, at string, s3 *common.CacheS3Config) {
	checkRequired(r, at+".BucketName", s3.BucketName, "this Type of cache")
	if _, ok := s3.Endpoint(); !ok {
		r.fault(at+".ServerAddress", `is not an address such as "minio.example.com:9000"`)
	}
	if _, ok := s3.Encryption(); !ok {
		r.fault(at+".ServerSideEncryption", "%q is not one of S3, KMS, DSSE-KMS", s3.ServerSideEncryption)
	}
	switch strings.ToLower(s3.AuthenticationType) {
	case "", "iam":
	case "access-key":
		checkRequired(r, at+".AccessKey", s3.AccessKey, `AuthenticationType "access-key"`)
		checkRequired(r, at+".SecretKey", s3.SecretKey, `AuthenticationType "access-key"`)
	default:
		r.fault(at+".AuthenticationType", "%q is not one of access-key, iam", s3.AuthenticationType)
	}
}

func checkRequired(r *report, key, value, neededBy string) {
	if value == "" {
		r.fault(key, "is missing, and %s needs it", neededBy)
	}
}
