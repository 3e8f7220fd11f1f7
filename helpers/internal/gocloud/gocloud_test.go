package gocloud

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeysAreEscapedAsTheDriversDo(t *testing.T) {
	assert.Equal(t, "fix#1 100%/ü__0x9__a..__0x2f__b", S3Key("fix#1 100%/ü\ta../b"))
	assert.Equal(t, "fix__0x23__1 100__0x25__/ü__0x9__a..__0x2f__b", AzureKey("fix#1 100%/ü\ta../b"))
}

func TestAzureServiceURL(t *testing.T) {
	assert.Equal(t, "https://acme.blob.core.windows.net", AzureContainer{Account: "acme"}.ServiceURL())
	assert.Equal(t, "https://acme.blob.core.chinacloudapi.cn", AzureContainer{Account: "acme", Domain: "blob.core.chinacloudapi.cn"}.ServiceURL())
	assert.Equal(t, "https://127.0.0.1:10000/acme", AzureContainer{Account: "acme", Domain: "127.0.0.1:10000"}.ServiceURL())
}

func FuzzS3URL(f *testing.F) {
	f.Add("project/1/a b?#%2f&x=y", "http://minio:9000", "alias/a&b", true)
	f.Add("k", "", "", false)
	f.Fuzz(func(t *testing.T, key, endpoint, kmsKey string, pathStyle bool) {
		if endpoint == "false" || kmsKey == "false" {
			t.Skip("the word that means unset")
		}
		bucket := S3Bucket{Name: "cache", Region: "eu-west-1", Endpoint: endpoint, PathStyle: pathStyle, DualStack: endpoint == "", KMSKey: kmsKey}
		address, err := url.Parse(bucket.URL(key))
		require.NoError(t, err)
		assert.Equal(t, bucket, ParseS3(address))
		assert.Equal(t, "/"+key, address.Path)
	})
}
