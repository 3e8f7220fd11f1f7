package cache

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
	"k8s.io/utils/clock"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/gocloud"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// delegationReuse is how long one user delegation key serves jobs with the same timeout.
const delegationReuse = time.Hour

// azureProvider makes shared access signatures, with the account's key or else with a user delegation key
// that it gets as the manager's own identity.
type azureProvider struct {
	container  gocloud.AzureContainer
	accountKey *service.SharedKeyCredential
	connect    func(serviceURL string) (*service.Client, error)
	delegation *lazy[delegationKey]
	clock      clock.PassiveClock
}

type delegationKey struct {
	credential *service.UserDelegationCredential
	expiry     time.Time
}

func newAzure(config common.CacheAzureConfig, clk clock.PassiveClock) (*azureProvider, error) {
	p := &azureProvider{
		container: gocloud.AzureContainer{Account: config.AccountName, Domain: config.GetStorageDomain(), Name: config.ContainerName},
		connect:   connectAzure, delegation: newLazy[delegationKey](), clock: clk,
	}
	if config.AccountKey != "" {
		var err error
		p.accountKey, err = service.NewSharedKeyCredential(config.AccountName, strings.TrimSpace(config.AccountKey))
		if err != nil {
			return nil, fmt.Errorf("cache.azure.AccountKey: %w", err)
		}
	}
	return p, nil
}

func connectAzure(serviceURL string) (*service.Client, error) {
	identity, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, err
	}
	return service.NewClient(serviceURL, identity, nil)
}

func (p *azureProvider) link(ctx context.Context, g grant) (spec.CacheLink, error) {
	now := p.clock.Now().UTC()
	signature, err := p.sign(ctx, sas.BlobSignatureValues{
		Protocol:      sas.ProtocolHTTPS,
		StartTime:     now.Add(-clockSkew),
		ExpiryTime:    now.Add(g.lifetime),
		Permissions:   new(sas.BlobPermissions{Read: true, Write: g.upload}).String(),
		ContainerName: p.container.Name,
		BlobName:      gocloud.AzureKey(g.object),
	})
	if err != nil {
		return spec.CacheLink{}, fmt.Errorf("signing for Azure storage account %s: %w", p.container.Account, err)
	}
	return spec.CacheLink{GoCloudURL: p.container.URL(g.object), Env: p.container.Env(signature.Encode())}, nil
}

func (p *azureProvider) sign(ctx context.Context, values sas.BlobSignatureValues) (sas.QueryParameters, error) {
	if p.accountKey != nil {
		return values.SignWithSharedKey(p.accountKey)
	}
	key, err := p.delegation.get(ctx,
		func(key *delegationKey) bool { return !key.expiry.Before(values.ExpiryTime) },
		func(ctx context.Context) (*delegationKey, error) {
			return p.delegate(ctx, values.StartTime, min(values.ExpiryTime.Sub(values.StartTime)+delegationReuse, clockSkew+maxLifetime))
		})
	if err != nil {
		return sas.QueryParameters{}, fmt.Errorf("getting a user delegation key: %w", err)
	}
	return values.SignWithUserDelegation(key.credential)
}

func (p *azureProvider) delegate(ctx context.Context, start time.Time, lifetime time.Duration) (*delegationKey, error) {
	client, err := p.connect(p.container.ServiceURL())
	if err != nil {
		return nil, err
	}
	expiry := start.Add(lifetime)
	credential, err := client.GetUserDelegationCredential(ctx, service.KeyInfo{
		Start: new(start.Format(sas.TimeFormat)), Expiry: new(expiry.Format(sas.TimeFormat)),
	}, nil)
	return &delegationKey{credential: credential, expiry: expiry}, err
}
