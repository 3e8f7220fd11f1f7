package network

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// tlsGitLab hands a job to any client that shows a certificate. It returns its own pair, which serves as one.
func tlsGitLab(t *testing.T) (url, cert, key string) {
	t.Helper()
	server := httptest.NewUnstartedServer(&gitlab{answers: []canned{{status: 201, body: jobHead + "}"}}})
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	der, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	return server.URL, pemOf("CERTIFICATE", server.Certificate().Raw), pemOf("PRIVATE KEY", der)
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestTLSFilesAreFoundReloadedAndGivenToJobs(t *testing.T) {
	url, cert, key := tlsGitLab(t)
	dir := t.TempDir()
	logger, logged := test.NewNullLogger()
	client, err := New(&common.RunnerConfig{URL: url, Token: runnerToken}, systemID, Options{CertsDir: dir, Log: logger})
	require.NoError(t, err)
	_, err = client.RequestJob(t.Context(), "")
	require.ErrorContains(t, err, "unknown authority")

	write(t, dir, "127.0.0.1.crt", "\ufeff"+cert)
	write(t, dir, "127.0.0.1.auth.crt", cert)
	write(t, dir, "127.0.0.1.auth.key", key)
	offer, err := client.RequestJob(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, spec.TLS{CAChain: cert, Cert: cert, Key: key}, offer.Job.TLS)

	write(t, dir, "127.0.0.1.auth.key", "half written")
	client.transport.pool.CloseIdleConnections()
	offer, err = client.RequestJob(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, key, offer.Job.TLS.Key)
	assert.Contains(t, logged.LastEntry().Message, "Keeping the TLS files")
}

func TestABadFileInTheCertsFolderIsPassedOver(t *testing.T) {
	for name, tc := range map[string]struct {
		files []string
		says  string
	}{
		"a CA file that is not PEM":     {[]string{".crt"}, "holds no PEM certificate"},
		"a pair that is not PEM":        {[]string{".auth.crt", ".auth.key"}, "are not a pair"},
		"a certificate without its key": {[]string{".auth.crt"}, "are not a pair"},
	} {
		t.Run(name, func(t *testing.T) {
			url, cert, key := tlsGitLab(t)
			dir := t.TempDir()
			for _, suffix := range tc.files {
				write(t, dir, "127.0.0.1"+suffix, "not PEM")
			}
			logger, logged := test.NewNullLogger()
			client, err := New(&common.RunnerConfig{URL: url, Token: runnerToken}, systemID, Options{CertsDir: dir, Log: logger})
			require.NoError(t, err)
			assert.ErrorContains(t, logged.LastEntry().Data["error"].(error), tc.says)
			_, err = client.RequestJob(t.Context(), "")
			require.ErrorContains(t, err, "unknown authority")

			write(t, dir, "127.0.0.1.crt", cert)
			_, material := client.transport.current()
			assert.Equal(t, spec.TLS{CAChain: cert}, material.pem, "a bad pair must not hold back the roots")

			write(t, dir, "127.0.0.1.auth.crt", cert)
			write(t, dir, "127.0.0.1.auth.key", key)
			_, err = client.RequestJob(t.Context(), "")
			require.NoError(t, err)
		})
	}
}

func TestBadTLSFiles(t *testing.T) {
	dir := t.TempDir()
	junk := write(t, dir, "junk", "not PEM")
	logger, logged := test.NewNullLogger()
	connect := func(runner common.RunnerConfig) error {
		runner.URL = "https://127.0.0.1"
		_, err := New(&runner, systemID, Options{Log: logger})
		return err
	}
	require.ErrorContains(t, connect(common.RunnerConfig{TLSCAFile: junk}), "tls-ca-file: "+junk+" holds no PEM certificate")
	require.ErrorContains(t, connect(common.RunnerConfig{TLSCertFile: junk}), "tls-key-file")
	require.ErrorContains(t, connect(common.RunnerConfig{TLSCAFile: dir}), "is a directory")
	require.NoError(t, connect(common.RunnerConfig{TLSCAFile: junk + ".missing"}))
	assert.Contains(t, logged.LastEntry().Message, "does not exist")
}

func TestJobsGetTheVerifiedChainWithoutACAFile(t *testing.T) {
	leaf, root, cross := &x509.Certificate{Raw: []byte("a")}, &x509.Certificate{Raw: []byte("b")}, &x509.Certificate{Raw: []byte("c")}
	got := tlsMaterial{}.forJob(&tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{leaf, root}, {leaf, cross}}})
	assert.Equal(t, pemOf("CERTIFICATE", leaf.Raw)+pemOf("CERTIFICATE", root.Raw)+pemOf("CERTIFICATE", cross.Raw), got.CAChain)
}

func TestConnectionsAreKeptUntilTheirMaxAge(t *testing.T) {
	const jobs = 50
	var (
		mu      sync.Mutex
		peers   = map[string]bool{}
		arrived sync.WaitGroup
	)
	clk := clocktesting.NewFakeClock(time.Now())
	client := clientOf(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		peers[r.RemoteAddr] = true
		mu.Unlock()
		arrived.Done()
		arrived.Wait()
	}), Options{Clock: clk, ConnectionMaxAge: time.Hour})
	connectionsAfterARound := func() int {
		arrived.Add(jobs)
		var calls sync.WaitGroup
		for range jobs {
			calls.Go(func() {
				_, err := client.UpdateJob(t.Context(), 1, jobToken, Update{State: Running})
				assert.NoError(t, err)
			})
		}
		calls.Wait()
		mu.Lock()
		defer mu.Unlock()
		return len(peers)
	}
	assert.Equal(t, jobs, connectionsAfterARound())
	assert.Equal(t, jobs, connectionsAfterARound())
	clk.Step(time.Hour)
	assert.Greater(t, connectionsAfterARound(), jobs)
}
