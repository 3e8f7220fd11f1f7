package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCacheFaultsComeWithTheOthers(t *testing.T) {
	for keys, cache := range map[string]string{
		"s3.BucketName s3.ServerAddress s3.ServerSideEncryption s3.AccessKey s3.SecretKey": `Type = "S3"
s3 = {ServerAddress = "ftp://x", ServerSideEncryption = "rot13", AuthenticationType = "access-key"}`,
		"s3.AuthenticationType":                                  "Type = 's3'\ns3 = {BucketName = 'b', AuthenticationType = 'magic'}\n[runners.cache.gcs]",
		"gcs.BucketName gcs.AccessID":                            "Type = 'gcs'\ngcs.PrivateKey = 'hush!'",
		"azure.AccountName azure.ContainerName azure.AccountKey": "Type = 'azure'\nazure.AccountKey = 'hush!'",
	} {
		t.Run(keys, func(t *testing.T) {
			faults := faultsOf(t, head+"kubernetes.cpu_limit = 'x'\n[runners.cache]\n"+cache)
			assert.Len(t, faults, 1+len(strings.Fields(keys)))
			all := strings.Join(faults, "\n")
			for key := range strings.FieldsSeq(keys) {
				assert.Regexp(t, `line [79]: runners\[0\].cache.`+key+":", all)
			}
			assert.NotContains(t, all, "hush")

			_, err := Parse("template.toml", []byte("[[runners]]\n[runners.cache]\n"+cache))
			require.NoError(t, err, "a template may lack keys")
		})
	}
}
