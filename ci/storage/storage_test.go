// Package storage tests the cache's two halves, the manager's signer and the helper's client, against
// real servers on the loopback address. It needs no cluster. `make test-emulators` adds Azure and GCS,
// and secrets from AWS Secrets Manager.
package storage

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/joho/godotenv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/helpers/cache"
	"github.com/gitlabrunner/gitlab-runner/helpers/cacheclient"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

const (
	small = 1000
	large = 11 << 20 // three parts
	part  = 5 << 20
)

var oddKeys = []string{"main", "build 1/fix#2+x&y=z", "100% ünï  code", "tab\tand ~'quotes\"", "*?$"}

func program(t *testing.T, p tools.Program) string {
	t.Helper()
	path, err := tools.Get(t.Context(), p)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("LEFT OUT:", err)
	}
	require.NoError(t, err)
	return path
}

func needEmulators(t *testing.T) {
	t.Helper()
	if os.Getenv("STORAGE_EMULATORS") == "" {
		t.Skip("the emulator is large; run make test-emulators")
	}
}

func freePort(t *testing.T) (address, port string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String(), strings.TrimPrefix(listener.Addr().String(), "127.0.0.1:")
}

// serve runs a server until the test ends, and waits until ready succeeds.
func serve(t *testing.T, cmd *exec.Cmd, ready func() error) {
	t.Helper()
	var output strings.Builder
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = t.TempDir(), &output, &output, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Log(output.String())
		}
	})
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, ready()) }, 2*time.Minute, 200*time.Millisecond)
}

func signerFor(t *testing.T, config common.CacheConfig) spec.CacheSigner {
	t.Helper()
	config.Shared, config.Path = true, rand.Text()
	store, err := cache.NewStore(&common.RunnerConfig{Cache: config}, nil)
	require.NoError(t, err)
	return store.ForJob(&spec.Job{Payload: &spec.Payload{Info: spec.Info{ProjectID: 42}}})
}

// pod moves into an empty project directory, and sets a transfer up as a stage's script would.
func pod(t *testing.T, link spec.CacheLink) cacheclient.Transfer {
	t.Helper()
	t.Chdir(t.TempDir())
	transfer := cacheclient.Transfer{
		File: filepath.Join(t.TempDir(), "cache.zip"), EnvFile: filepath.Join(t.TempDir(), "env"), ChunkSize: part, Parallel: true,
		Remote: cacheclient.Remote{URL: link.URL, HeadURL: link.HeadURL, GoCloudURL: link.GoCloudURL},
	}
	require.NoError(t, godotenv.Write(link.Env, transfer.EnvFile))
	return transfer
}

func save(t *testing.T, transfer cacheclient.Transfer, link spec.CacheLink) (log string, err error) {
	t.Helper()
	c := cacheclient.Save{Transfer: transfer, Metadata: `{"cachekey": "the-key"}`}
	c.Paths = []string{"lib"}
	for name, value := range link.Headers {
		c.Headers = append(c.Headers, name+": "+value)
	}
	var output strings.Builder
	err = c.Run(t.Context(), &output)
	return output.String(), err
}

func upload(t *testing.T, link spec.CacheLink, content []byte) error {
	t.Helper()
	transfer := pod(t, link)
	require.NoError(t, os.WriteFile("lib", content, 0o644))
	require.NoError(t, os.Chtimes("lib", time.Time{}, time.Now().Add(-time.Hour)))
	_, err := save(t, transfer, link)
	return err
}

func download(t *testing.T, link spec.CacheLink) error {
	t.Helper()
	return cacheclient.Restore{Transfer: pod(t, link)}.Run(t.Context(), t.Output())
}

func links(t *testing.T, signer spec.CacheSigner, key string) (get, put spec.CacheLink) {
	t.Helper()
	get, err := signer.Download(t.Context(), key)
	require.NoError(t, err)
	put, err = signer.Upload(t.Context(), key, map[string]string{"cachekey": key})
	require.NoError(t, err)
	return get, put
}

// roundTrips takes each key through a cache's life: a miss, a save, a hit, and a save with nothing new.
func roundTrips(t *testing.T, signer spec.CacheSigner, keys []string) {
	t.Helper()
	for i, key := range keys {
		content := make([]byte, small)
		if i == 0 {
			content = make([]byte, large)
		}
		_, _ = rand.Read(content)
		get, put := links(t, signer, key)

		require.ErrorIs(t, download(t, get), cacheclient.ErrMiss, key)
		require.NoError(t, upload(t, put, content), key)

		again, transfer := pod(t, put), pod(t, get)
		require.NoError(t, cacheclient.Restore{Transfer: transfer}.Run(t.Context(), t.Output()), key)
		restored, err := os.ReadFile("lib")
		require.NoError(t, err)
		assert.True(t, string(content) == string(restored), key)
		metadata, err := os.ReadFile(filepath.Join(filepath.Dir(transfer.File), "metadata.json"))
		require.NoError(t, err)
		assert.Contains(t, string(metadata), `"cachekey":`, key)

		again.File = transfer.File
		log, err := save(t, again, put)
		require.NoError(t, err, key)
		assert.NotContains(t, log, "Uploading", key)
	}
}

// opensOneObject checks that what a pod is given neither writes when it should read, nor reaches a neighbour.
func opensOneObject(t *testing.T, signer spec.CacheSigner, key string) {
	t.Helper()
	_, put := links(t, signer, "neighbour")
	require.NoError(t, upload(t, put, []byte("theirs")))

	toNeighbour := func(link spec.CacheLink) spec.CacheLink {
		swap := strings.NewReplacer("/42/mine", "/42/neighbour", "/42/%2A", "/42/neighbour", "/42/*", "/42/neighbour")
		link.URL, link.GoCloudURL = swap.Replace(link.URL), swap.Replace(link.GoCloudURL)
		require.Contains(t, link.URL+link.GoCloudURL, "neighbour")
		return link
	}
	get, put := links(t, signer, key)
	const refused = "403 Forbidden"
	assert.ErrorContains(t, upload(t, get, []byte("x")), refused)
	assert.ErrorContains(t, download(t, toNeighbour(get)), refused)
	assert.ErrorContains(t, upload(t, toNeighbour(put), []byte("x")), refused)
}
