package storage

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/cacheclient"
)

func TestS3(t *testing.T) {
	address, _ := freePort(t)
	config := common.CacheS3Config{ServerAddress: address, Insecure: true, BucketName: "cache", AccessKey: "manager", SecretKey: "long-lived-secret"}
	const region = "eu-north-1" // The runner is not told, and MinIO refuses a signature for another.
	admin := s3.New(s3.Options{
		BaseEndpoint: new("http://" + address), UsePathStyle: true, Region: region, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(config.AccessKey, config.SecretKey, ""),
	})
	minio := exec.Command(program(t, tools.MinIO), "server", "--quiet", "--address", address, "data")
	minio.Env = []string{
		"HOME=" + t.TempDir(), "MINIO_ROOT_USER=" + config.AccessKey, "MINIO_ROOT_PASSWORD=" + config.SecretKey, "MINIO_SITE_REGION=" + region,
		"MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_KMS_SECRET_KEY=ci:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
	}
	serve(t, minio, func() error {
		_, err := admin.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &config.BucketName})
		return err
	})
	for key, value := range map[string]string{
		"AWS_ENDPOINT_URL_STS": "http://" + address, "AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_PROFILE": "",
	} {
		t.Setenv(key, value)
	}
	with := func(edit func(*common.CacheS3Config)) common.CacheConfig {
		edited := config
		edit(&edited)
		return common.CacheConfig{Type: "s3", S3: edited}
	}

	t.Run("presigned", func(t *testing.T) {
		signer := signerFor(t, with(func(*common.CacheS3Config) {}))
		roundTrips(t, signer, oddKeys)
		opensOneObject(t, signer, "mine")
	})
	t.Run("role", func(t *testing.T) {
		withRole := with(func(c *common.CacheS3Config) { c.RoleARN = "arn:aws:iam::123456789012:role/cache" })
		roundTrips(t, signerFor(t, withRole), oddKeys[:4]) // MinIO does not know AWS's ${*}, and so refuses the last key.
		opensOneObject(t, signerFor(t, withRole), "mine")
		opensOneObject(t, signerFor(t, withRole), "*")
	})
	t.Run("a wrong key", func(t *testing.T) {
		_, put := links(t, signerFor(t, with(func(c *common.CacheS3Config) { c.SecretKey, c.BucketLocation = "wrong", region })), "key")
		assert.ErrorContains(t, upload(t, put, nil), "SignatureDoesNotMatch")
	})
	t.Run("probe", func(t *testing.T) {
		probe := func(edit func(*common.CacheS3Config)) error {
			get, _ := links(t, signerFor(t, with(edit)), "absent")
			return cacheclient.Probe(t.Context(), get)
		}
		assert.NoError(t, probe(func(*common.CacheS3Config) {}))
		assert.ErrorContains(t, probe(func(c *common.CacheS3Config) { c.SecretKey, c.BucketLocation = "wrong", region }), "SignatureDoesNotMatch")
		assert.ErrorContains(t, probe(func(c *common.CacheS3Config) { c.BucketName, c.BucketLocation = "absent", region }), "NoSuchBucket")
		assert.NoError(t, probe(func(c *common.CacheS3Config) { c.RoleARN = "arn:aws:iam::123456789012:role/cache" }))
	})
	for name, test := range map[string]struct{ encryption, role, want string }{
		"encrypted by S3":          {"S3", "", "AES256"},
		"encrypted by KMS":         {"KMS", "", "aws:kms"},
		"encrypted, in parts, too": {"S3", "arn:aws:iam::123456789012:role/cache", "AES256"},
	} {
		t.Run(name, func(t *testing.T) {
			key := t.Name()
			roundTrips(t, signerFor(t, with(func(c *common.CacheS3Config) {
				c.ServerSideEncryption, c.ServerSideEncryptionKeyID, c.UploadRoleARN = test.encryption, "ci", test.role
			})), []string{key})

			list, err := admin.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: &config.BucketName})
			require.NoError(t, err)
			i := slices.IndexFunc(list.Contents, func(o types.Object) bool { return strings.HasSuffix(*o.Key, key) })
			require.GreaterOrEqual(t, i, 0)
			head, err := admin.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: &config.BucketName, Key: list.Contents[i].Key})
			require.NoError(t, err)
			assert.EqualValues(t, test.want, head.ServerSideEncryption)
		})
	}
}
