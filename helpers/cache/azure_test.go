package cache

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func sasOf(t *testing.T, link spec.CacheLink) url.Values {
	t.Helper()
	values, err := url.ParseQuery(link.Env["AZURE_STORAGE_SAS_TOKEN"])
	require.NoError(t, err)
	return values
}

func TestAzureSignsForOneBlob(t *testing.T) {
	provider, err := newAzure(common.CacheAzureConfig{AccountName: "acme", AccountKey: "bG9uZy1saXZlZA==\n", ContainerName: "ci"}, clocktesting.NewFakePassiveClock(now))
	require.NoError(t, err)

	link := linkOf(t, provider, reading)
	assert.Equal(t, "azblob://ci/key", link.GoCloudURL)
	assert.Subset(t, link.Env, map[string]string{"AZURE_STORAGE_ACCOUNT": "acme", "AZURE_STORAGE_DOMAIN": "blob.core.windows.net"})
	assert.Subset(t, sasOf(t, link), url.Values{"sr": {"b"}, "sp": {"r"}, "spr": {"https"}, "se": {"2019-02-01T09:10:00Z"}})
	assert.Equal(t, "rw", sasOf(t, linkOf(t, provider, writing)).Get("sp"))
	assert.NotContains(t, fmt.Sprint(link), "bG9uZy1saXZlZA")
}

func (a accessToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: string(a), ExpiresOn: time.Now().Add(time.Hour)}, nil
}

func TestAzureKeepsADelegationKeyWhileItOutlastsTheJob(t *testing.T) {
	var calls atomic.Int32
	blobs := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer workload", r.Header.Get("Authorization"))
		assert.Equal(t, "userdelegationkey", r.URL.Query().Get("comp"))
		fmt.Fprintf(w, `<UserDelegationKey><SignedOid>call-%d</SignedOid><SignedTid>tenant</SignedTid><SignedStart>2019-02-01T08:45:00Z</SignedStart>
			<SignedExpiry>2019-02-01T10:10:00Z</SignedExpiry><SignedService>b</SignedService><SignedVersion>2020-02-10</SignedVersion>
			<Value>a2V5</Value></UserDelegationKey>`, calls.Add(1))
	}))
	defer blobs.Close()
	clock := clocktesting.NewFakePassiveClock(now)
	provider, err := newAzure(common.CacheAzureConfig{AccountName: "acme", ContainerName: "ci", StorageDomain: blobs.Listener.Addr().String()}, clock)
	require.NoError(t, err)
	provider.connect = func(address string) (*service.Client, error) {
		return service.NewClient(address, accessToken("workload"), &service.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: blobs.Client()}})
	}

	for i, want := range []string{"call-1", "call-1", "call-2"} {
		clock.SetTime(now.Add(time.Duration(i) * 31 * time.Minute))
		assert.Equal(t, want, sasOf(t, linkOf(t, provider, reading)).Get("skoid"))
	}
}
