package storage

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/keyutil"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/certs"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const azuritePackage = "azurite@3.35.0"

// TestAzure must be the process's first use of TLS, when SSL_CERT_FILE is read.
func TestAzure(t *testing.T) {
	needEmulators(t)
	installed := filepath.Join(tools.CacheDir(), "npm")
	_, err := host.Output(exec.CommandContext(t.Context(), "npm", "install", "--prefix", installed, "--ignore-scripts", "--no-audit", azuritePackage))
	require.NoError(t, err)

	authority, err := certs.NewCA()
	require.NoError(t, err)
	pair, err := authority.Issue("azurite", "127.0.0.1")
	require.NoError(t, err)
	write := func(content []byte) string {
		name := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(name, content, 0o600))
		return name
	}
	t.Setenv("SSL_CERT_FILE", write(authority.Cert))

	address, port := freePort(t)
	config := common.CacheAzureConfig{AccountName: "acme", AccountKey: "bG9uZy1saXZlZA==", ContainerName: "cache", StorageDomain: address}
	key, err := service.NewSharedKeyCredential(config.AccountName, config.AccountKey)
	require.NoError(t, err)
	admin, err := service.NewClientWithSharedKeyCredential("https://"+address+"/acme", key, nil)
	require.NoError(t, err)
	azurite := exec.Command(filepath.Join(installed, "node_modules/.bin/azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port,
		"--cert", write(pair.Cert), "--key", write(pair.Key), "--silent", "--disableTelemetry", "--skipApiVersionCheck")
	azurite.Env = append(os.Environ(), "AZURITE_ACCOUNTS="+config.AccountName+":"+config.AccountKey)
	serve(t, azurite, func() error {
		_, err := admin.CreateContainer(t.Context(), config.ContainerName, nil)
		return err
	})

	signer := signerFor(t, common.CacheConfig{Type: "azure", Azure: config})
	roundTrips(t, signer, oddKeys)
	opensOneObject(t, signer, "mine")
}

// TestGCS shows that the helper's requests are what GCS takes. The emulator checks no signature.
func TestGCS(t *testing.T) {
	needEmulators(t)
	address, port := freePort(t)
	data := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(data, "cache"), 0o755))
	emulator := exec.Command(program(t, tools.FakeGCS), "-scheme", "http", "-host", "127.0.0.1", "-port", port,
		"-public-host", address, "-backend", "memory", "-data", data)
	serve(t, emulator, func() error {
		_, err := http.Head("http://" + address)
		return err
	})

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	pem, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(t, err)
	signer := signerFor(t, common.CacheConfig{
		Type: "gcs", MaxUploadedArchiveSize: 2 * large,
		GCS: common.CacheGCSConfig{BucketName: "cache", AccessID: "ci@example.com", PrivateKey: string(pem)},
	})
	roundTrips(t, emulated{signer, "http://" + address}, oddKeys)
}

// emulated points a signer's links at the emulator.
type emulated struct {
	signer spec.CacheSigner
	server string
}

func (e emulated) Download(ctx context.Context, key string) (spec.CacheLink, error) {
	return e.moved(e.signer.Download(ctx, key))
}

func (e emulated) Upload(ctx context.Context, key string, metadata map[string]string) (spec.CacheLink, error) {
	return e.moved(e.signer.Upload(ctx, key, metadata))
}

func (e emulated) moved(link spec.CacheLink, err error) (spec.CacheLink, error) {
	link.URL = e.server + strings.TrimPrefix(link.URL, "https://storage.googleapis.com")
	link.HeadURL = e.server + strings.TrimPrefix(link.HeadURL, "https://storage.googleapis.com")
	return link, err
}
