package cache

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/auth"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/keyutil"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// The account, the time and the digests are those of Google's conformance tests for V4 signing.
const (
	signer    = "test-iam-credentials@dummy-project-id.iam.gserviceaccount.com"
	preamble  = "GOOG4-RSA-SHA256\n20190201T090000Z\n20190201/auto/storage/goog4_request\n"
	simpleGet = "00e2fb794ea93d7adb703edaebdd509821fcc7d4f1a79ac5c8d2b394df109320"
)

func TestGCSSignsWhatGoogleExpects(t *testing.T) {
	for name, tc := range map[string]struct {
		digest string
		edit   func(*gcsRequest)
	}{
		"a simple GET": {digest: simpleGet, edit: func(*gcsRequest) {}},
		"a PUT": {
			digest: "78742860705da91404222d5d66ff89850292471199c3c2808d116ad12e6177b4",
			edit:   func(r *gcsRequest) { r.method = http.MethodPut },
		},
		"another host": {
			digest: "31ff08f2cd5e6f02cc5ded6d74bb90ad97322b49b30d0cba130fcc473f85e822",
			edit:   func(r *gcsRequest) { r.host = "storage.domain.com" },
		},
		"slashes in the path and a header": {
			digest: "f1d206dd8cbe1b892d4081ccddae0927d9f5fee5653fb2a2f43e7c20ed455cad",
			edit: func(r *gcsRequest) {
				r.path, r.headers = "/test-bucket/path/with/slashes/under_score/amper&sand/file.ext", map[string]string{"header/name/with/slash": "should-be-encoded"}
			},
		},
		"white space in headers": {
			digest: "19153e83555808dbfeb8969043cc8ce8d5db0cce91dc11fb9df58b8130f09d42",
			edit: func(r *gcsRequest) {
				r.headers = map[string]string{"collapsed": "abc    def", "leading": "    xyz", "trailing": "abc    ", "tabs": "\tabc\t\t\t\tdef\t"}
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := gcsRequest{method: http.MethodGet, host: "storage.googleapis.com", path: "/test-bucket/test-object", time: now, lifetime: 10 * time.Second}
			tc.edit(&request)
			address, err := request.signedURL(t.Context(), &serviceAccount{email: signer, sign: func(_ context.Context, text []byte) ([]byte, error) { return text, nil }})
			require.NoError(t, err)
			assert.Equal(t, preamble+tc.digest, string(signatureOf(t, address)))
		})
	}
}

func signatureOf(t *testing.T, address string) []byte {
	t.Helper()
	signature, err := hex.DecodeString(parse(t, address).Query().Get("X-Goog-Signature"))
	require.NoError(t, err)
	return signature
}

func gcsWith(t *testing.T, config common.CacheGCSConfig) *gcsProvider {
	t.Helper()
	config.BucketName = "test-bucket"
	provider := newGCS(config, 1000, clocktesting.NewFakePassiveClock(now))
	return provider
}

func credentialsFile(t *testing.T, content map[string]any) string {
	t.Helper()
	text, err := json.Marshal(content)
	require.NoError(t, err)
	name := filepath.Join(t.TempDir(), "credentials.json")
	require.NoError(t, os.WriteFile(name, text, 0o600))
	return name
}

func TestGCSKeys(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	pem, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(t, err)
	file := credentialsFile(t, map[string]any{"type": "service_account", "client_email": signer, "private_key": string(pem)})
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)

	for name, config := range map[string]common.CacheGCSConfig{
		"in the config":           {AccessID: signer, PrivateKey: string(pem)},
		"with escaped line ends":  {AccessID: signer, PrivateKey: strings.ReplaceAll(string(pem), "\n", `\n`)},
		"in a file":               {CredentialsFile: file},
		"the application default": {},
	} {
		t.Run(name, func(t *testing.T) {
			link := linkOf(t, gcsWith(t, config), grant{object: "test-object", lifetime: 10 * time.Second})
			digest := sha256.Sum256([]byte(preamble + simpleGet))
			assert.NoError(t, rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, digest[:], signatureOf(t, link.URL)))
		})
	}

	put := linkOf(t, gcsWith(t, common.CacheGCSConfig{CredentialsFile: file, UniverseDomain: "sovereign.example"}), writing)
	assert.Equal(t, "storage.sovereign.example", parse(t, put.URL).Host)
	assert.Equal(t, map[string]string{"content-type": "application/octet-stream", "x-goog-content-length-range": "0,1000", "x-goog-meta-cachekey": "key"}, put.Headers)
	assert.Equal(t, "content-type;host;x-goog-content-length-range;x-goog-meta-cachekey", parse(t, put.URL).Query().Get("X-Goog-SignedHeaders"))

	_, err = gcsWith(t, common.CacheGCSConfig{CredentialsFile: file + ".missing"}).link(t.Context(), reading)
	assert.ErrorContains(t, err, "cache.gcs.CredentialsFile")
}

func TestGCSFindsTheWorkloadsAccount(t *testing.T) {
	email := signer
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/computeMetadata/v1/instance/service-accounts/default/email", r.URL.Path)
		fmt.Fprint(w, email)
	}))
	defer metadata.Close()
	t.Setenv("GCE_METADATA_HOST", metadata.Listener.Addr().String())
	federated := credentialsFile(t, map[string]any{
		"type": "external_account", "audience": "pool", "subject_token_type": "jwt", "token_url": metadata.URL, "credential_source": map[string]string{"file": os.DevNull},
		"service_account_impersonation_url": metadata.URL + "/v1/projects/-/serviceAccounts/federated@example.com:generateAccessToken",
	})

	for name, tc := range map[string]struct {
		want   string
		config common.CacheGCSConfig
	}{
		"from the metadata server": {want: signer, config: common.CacheGCSConfig{}},
		"named in the config": {
			want: "named@example.com", config: common.CacheGCSConfig{AccessID: "named@example.com"},
		},
		"impersonated": {want: "federated@example.com", config: common.CacheGCSConfig{CredentialsFile: federated}},
	} {
		t.Run(name, func(t *testing.T) {
			account, err := gcsWith(t, tc.config).findAccount(t.Context())
			require.NoError(t, err)
			assert.Equal(t, tc.want, account.email)
		})
	}

	email = "project.svc.id.goog" // A Kubernetes service account with no Google one behind it.
	_, err := gcsWith(t, common.CacheGCSConfig{}).findAccount(t.Context())
	assert.ErrorContains(t, err, "cache.gcs.AccessID")
}

type accessToken string

func (a accessToken) Token(context.Context) (*auth.Token, error) {
	return &auth.Token{Value: string(a)}, nil
}

func TestGCSSignsThroughIAM(t *testing.T) {
	iam := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"payload": "dGV4dA=="}`, string(body))
		assert.Equal(t, "/v1/projects/-/serviceAccounts/"+signer+":signBlob", r.URL.Path)
		if r.Header.Get("Authorization") != "Bearer good" {
			http.Error(w, `{"error": {"message": "Permission 'iam.serviceAccounts.signBlob' denied"}}`, http.StatusForbidden)
			return
		}
		fmt.Fprint(w, `{"keyId": "1", "signedBlob": "c2lnbmVk"}`)
	}))
	defer iam.Close()

	signature, err := iamAccount(iam.URL, signer, accessToken("good")).sign(t.Context(), []byte("text"))
	require.NoError(t, err)
	assert.Equal(t, "signed", string(signature))
	_, err = iamAccount(iam.URL, signer, accessToken("weak")).sign(t.Context(), []byte("text"))
	assert.ErrorContains(t, err, "403 Forbidden: Permission 'iam.serviceAccounts.signBlob' denied")
}
