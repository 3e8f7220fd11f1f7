package e2e

import (
	"archive/zip"
	"compress/gzip"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/openbao/openbao/api/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/gitlab"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

func TestArtifactsReachTheNextJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.UploadArtifact, Times: 1, LoseReply: true})
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.DownloadArtifact, Times: 1, Status: http.StatusServiceUnavailable})

	build := w.Submit(gitlab.JobSpec{
		Image: harness.NonRootImage,
		Vars:  map[string]string{"OUT": "out", "RUNNER_GENERATE_ARTIFACTS_METADATA": "true"},
		Script: []string{
			"mkdir -p out/deep out/empty", `echo odd > 'out/deep/a b $x ü.txt'`, "echo no > out/skip.tmp", "ln -s deep out/link",
			"echo 'echo runs' > out/tool", "chmod 750 out/tool", "echo '<a/>' > a.xml", "echo '<b/>' > b.xml", "echo '{}' > sast.json",
		},
		Artifacts: []gitlab.M{
			{"name": "build-$OUT", "paths": []string{"$OUT/", "missing"}, "exclude": []string{"**/*.tmp"}, "expire_in": "1 day", "artifact_type": "archive", "artifact_format": "zip"},
			{"name": "junit.xml", "paths": []string{"*.xml"}, "when": "always", "artifact_type": "junit", "artifact_format": "gzip"},
			{"name": "sast.json", "paths": []string{"sast.json"}, "when": "always", "artifact_type": "sast", "artifact_format": "raw"},
			{"paths": []string{"a.xml"}, "when": "on_failure", "artifact_type": "metrics", "artifact_format": "gzip"},
		},
	})
	w.Finish(build, gitlab.Success)
	archive := build.Artifact("archive")
	assert.Equal(t, []string{"build-out.zip", "1 day"}, []string{archive.Name, archive.ExpireIn})
	assert.Equal(t, []string{"build-out-metadata.json", "out/", "out/deep/", "out/deep/a b $x ü.txt", "out/empty/", "out/link", "out/tool"}, artifactsEntries(t, archive))
	assert.Equal(t, "<a/>\n<b/>\n", artifactsReport(t, build.Artifact("junit")))
	assert.Equal(t, "{}\n", artifactsReport(t, build.Artifact("sast")))
	assert.Nil(t, build.Artifact("metrics"))
	assert.Contains(t, build.Log(), "missing: no matching files")

	test := w.Submit(gitlab.JobSpec{
		Image: harness.NonRootImage, Needs: []*gitlab.Job{build},
		Script: []string{"cat out/link/*", "out/tool", "stat -c 'mode %a' out/tool", "echo mine > out/empty/new", "exit 3"},
		Artifacts: []gitlab.M{
			{"untracked": true, "exclude": []string{"out/deep/*", "*.json"}, "when": "on_failure", "artifact_type": "archive", "artifact_format": "zip"},
			{"paths": []string{"README.md"}, "artifact_type": "junit", "artifact_format": "gzip"},
		},
	})
	assert.Equal(t, 3, w.Finish(test, gitlab.Failed).ExitCode)
	assert.Subset(t, test.Lines(), []string{"odd", "runs", "mode 750"})
	assert.Equal(t, []string{"out/empty/new", "out/link", "out/tool"}, artifactsEntries(t, test.Artifact("archive")))
	assert.Nil(t, test.Artifact("junit"))

	limited := w.Submit(gitlab.JobSpec{Needs: []*gitlab.Job{build}, Vars: map[string]string{"ARCHIVE_MAX_ENTRIES": "2"}, Script: []string{"@ran"}})
	w.Finish(limited, gitlab.Failed)
	assert.Contains(t, limited.Log(), "the limit that ARCHIVE_MAX_ENTRIES sets")
	assert.Empty(t, limited.Reached("ran"))
}

func TestARefusedUploadFailsTheJob(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Start(harness.Config{})
	w.GitLab.Inject(gitlab.Fault{Route: gitlab.UploadArtifact, Status: http.StatusRequestEntityTooLarge})

	job := w.Submit(gitlab.JobSpec{Script: []string{"true"}, Artifacts: []gitlab.M{{"paths": []string{"README.md"}, "artifact_type": "archive", "artifact_format": "zip"}}})
	assert.Equal(t, "script_failure", w.Finish(job, gitlab.Failed).FailureReason)
	assert.Contains(t, job.Log(), "too large for the project's maximum artifacts size")
}

func artifactsEntries(t *testing.T, artifact *gitlab.Artifact) (names []string) {
	t.Helper()
	require.NotNil(t, artifact)
	archive, err := zip.OpenReader(artifact.Path)
	require.NoError(t, err)
	defer archive.Close()
	for _, file := range archive.File {
		names = append(names, file.Name)
	}
	return names
}

func artifactsReport(t *testing.T, artifact *gitlab.Artifact) string {
	t.Helper()
	require.NotNil(t, artifact)
	file, err := os.Open(artifact.Path)
	require.NoError(t, err)
	defer file.Close()
	var content io.Reader = file
	if artifact.Format == "gzip" {
		content, err = gzip.NewReader(file)
		require.NoError(t, err)
	}
	text, err := io.ReadAll(content)
	require.NoError(t, err)
	return string(text)
}

const cacheSecretKey = "long-lived-secret"

// cacheStore serves a bucket, and returns a runner's settings for it and a function that lists its objects.
func cacheStore(t *testing.T, w *harness.World) (address, settings string, objects func() []string) {
	t.Helper()
	address = w.FreeAddress()
	minio := exec.Command(w.Program(tools.MinIO), "server", "--quiet", "--address", address, t.TempDir())
	minio.Env = []string{"HOME=" + w.Dir, "MINIO_ROOT_USER=manager", "MINIO_ROOT_PASSWORD=" + cacheSecretKey, "MINIO_BROWSER=off", "MINIO_UPDATE=off"}
	w.Serve(minio, address)
	admin := s3.New(s3.Options{
		BaseEndpoint: new("http://" + address), UsePathStyle: true, Region: "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider("manager", cacheSecretKey, ""),
	})
	w.Until("the bucket is made", func() bool {
		_, err := admin.CreateBucket(w.Ctx, &s3.CreateBucketInput{Bucket: new("cache")})
		return err == nil
	})

	settings = fmt.Sprintf(`[runners.cache]
		Type = "s3"
		Path = "ci"
		Shared = true
		[runners.cache.s3]
		ServerAddress = %q
		Insecure = true
		BucketName = "cache"
		AccessKey = "manager"
		SecretKey = %q
		`, address, cacheSecretKey)
	return address, settings, func() (names []string) {
		list, err := admin.ListObjectsV2(w.Ctx, &s3.ListObjectsV2Input{Bucket: new("cache")})
		require.NoError(t, err)
		for _, object := range list.Contents {
			names = append(names, strings.TrimPrefix(*object.Key, "ci/project/42/"))
		}
		return names
	}
}

func cacheOf(key, dir string, more gitlab.M) gitlab.M {
	cache := gitlab.M{"key": key, "paths": []string{dir}, "policy": "pull-push", "when": "on_success"}
	maps.Copy(cache, more)
	return cache
}

func TestCacheKeysAndPolicies(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	_, settings, objects := cacheStore(t, w)
	runner := w.Start(harness.Config{Runner: settings})

	first := w.Submit(gitlab.JobSpec{
		Vars:   map[string]string{"BRANCH": "fix #1 ü", "CACHE_COMPRESSION_FORMAT": "tarzstd"},
		Script: []string{"for d in deps tools pulled logs; do mkdir $d; echo warm $d > $d/file; done"},
		Cache: []gitlab.M{
			cacheOf("deps-$BRANCH", "deps", nil), cacheOf("tools", "tools", gitlab.M{"policy": "push"}),
			cacheOf("pulled", "pulled", gitlab.M{"policy": "pull"}), cacheOf("logs", "logs", gitlab.M{"when": "on_failure"}),
		},
	})
	w.Finish(first, gitlab.Success)
	assert.Equal(t, []string{"deps-fix #1 ü", "tools"}, objects())

	second := w.Submit(gitlab.JobSpec{
		Script: []string{"cat deps/file", "test -e tools || echo no tools", "mkdir logs", "echo why > logs/file", "false"},
		Cache: []gitlab.M{
			cacheOf("deps-branch", "deps", gitlab.M{"fallback_keys": []string{"nothing", "deps-fix #1 ü", "tools"}, "when": "always"}),
			cacheOf("tools", "tools", gitlab.M{"policy": "push"}), cacheOf("logs", "logs", gitlab.M{"when": "on_failure"}),
		},
	})
	w.Finish(second, gitlab.Failed)
	assert.Subset(t, second.Lines(), []string{"warm deps", "no tools"})
	assert.Equal(t, []string{"deps-branch", "deps-fix #1 ü", "logs", "tools"}, objects())

	hashed := w.Submit(gitlab.JobSpec{
		Vars:   map[string]string{"FF_HASH_CACHE_KEYS": "true", "CI_DEBUG_TRACE": "true"},
		Script: []string{"cat tools/file"}, Cache: []gitlab.M{cacheOf("tools", "tools", nil)},
	})
	w.Finish(hashed, gitlab.Success)
	assert.Contains(t, objects(), "f9/f9d35d43770d39092a663e665e82ae1d84a9e0da3d0d10c407acada6a40cd281")

	for _, log := range []string{first.Log(), second.Log(), hashed.Log(), runner.Log()} {
		assert.NotRegexp(t, cacheSecretKey+"|Signature=[0-9a-f]", log)
	}
}

func TestCacheThroughARoleUnderAReadOnlyRoot(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	address, settings, objects := cacheStore(t, w)
	runner := w.NewRunner()
	runner.Env = map[string]string{"AWS_ENDPOINT_URL_STS": "http://" + address, "AWS_EC2_METADATA_DISABLED": "true"}
	runner.Configure(harness.Config{
		Runner: settings + `RoleARN = "arn:aws:iam::123456789012:role/cache"`,
		Kubernetes: `[runners.kubernetes.helper_container_security_context]
			read_only_root_filesystem = true
			run_as_user = 1000`,
	})
	runner.Start()

	own := map[string]string{"AWS_ACCESS_KEY_ID": "the-jobs-own", "AWS_ENDPOINT_URL": "http://127.0.0.1:1", "CI_DEBUG_TRACE": "true"}
	first := w.Submit(gitlab.JobSpec{
		Vars: own, Script: []string{"mkdir deps", "head -c 20000000 /dev/urandom > deps/large", "md5sum deps/large > sum"},
		Cache:     []gitlab.M{cacheOf("deps", "deps", nil)},
		Artifacts: []gitlab.M{{"paths": []string{"sum"}, "artifact_type": "archive", "artifact_format": "zip"}},
	})
	w.Finish(first, gitlab.Success)
	assert.Equal(t, []string{"deps"}, objects())

	second := w.Submit(gitlab.JobSpec{
		Vars: own, Needs: []*gitlab.Job{first}, Script: []string{"md5sum -c sum", "echo key $AWS_ACCESS_KEY_ID"},
		Cache: []gitlab.M{cacheOf("branch", "deps", gitlab.M{"policy": "pull", "fallback_keys": []string{"deps"}})},
	})
	w.Finish(second, gitlab.Success)
	assert.Contains(t, second.Lines(), "key the-jobs-own")
	assert.NotRegexp(t, cacheSecretKey+"|AWS_SECRET_ACCESS_KEY=..", first.Log()+second.Log())
}

// vaultServer serves a Vault whose role "deploy" reads secret/prod and old/prod, and returns an ID token for it.
func vaultServer(t *testing.T, w *harness.World) (address, idToken string) {
	t.Helper()
	address = w.FreeAddress()
	vault := exec.Command(w.Program(tools.Vault), "server", "-dev", "-dev-root-token-id=root", "-dev-no-store-token", "-dev-listen-address="+address)
	vault.Env = []string{"HOME=" + w.Dir}
	w.Serve(vault, address)
	admin, err := api.NewClient(&api.Config{Address: "http://" + address})
	require.NoError(t, err)
	admin.SetToken("root")

	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	der, err := x509.MarshalPKIXPublicKey(public)
	require.NoError(t, err)
	for _, step := range []struct {
		path string
		data gitlab.M
	}{
		{"secret/data/prod", gitlab.M{"data": gitlab.M{"password": "pa$$word-from-vault", "key": "first-line\nsecond-line"}}},
		{"secret/data/other", gitlab.M{"data": gitlab.M{"password": "not-yours"}}},
		{"sys/mounts/old", gitlab.M{"type": "kv"}},
		{"old/prod", gitlab.M{"token": "token-from-version-one"}},
		{"sys/policies/acl/deploy", gitlab.M{"policy": `path "secret/data/prod" {capabilities = ["read"]} path "old/prod" {capabilities = ["read"]}`}},
		{"sys/auth/jwt", gitlab.M{"type": "jwt"}},
		{"auth/jwt/config", gitlab.M{"jwt_validation_pubkeys": string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), "jwt_supported_algs": "EdDSA"}},
		{"auth/jwt/role/deploy", gitlab.M{"role_type": "jwt", "user_claim": "sub", "bound_audiences": "vault", "token_policies": "deploy"}},
	} {
		w.Until("Vault takes "+step.path, func() bool {
			_, err := admin.Logical().WriteWithContext(w.Ctx, step.path, step.data)
			return err == nil
		})
	}

	claims, err := json.Marshal(gitlab.M{"sub": "job", "aud": "vault", "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()})
	require.NoError(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"EdDSA"}`)) + "." + encode(claims)
	return "http://" + address, signed + "." + encode(ed25519.Sign(private, []byte(signed)))
}

func TestVaultSecrets(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	address, idToken := vaultServer(t, w)
	runner := w.Start(harness.Config{})
	secret := func(engine, mount, path, field string, file bool) gitlab.M {
		return gitlab.M{"file": file, "vault": gitlab.M{
			"server": gitlab.M{"url": address, "auth": gitlab.M{"name": "jwt", "path": "jwt", "data": gitlab.M{"jwt": "${VAULT_ID_TOKEN}", "role": "deploy"}}},
			"engine": gitlab.M{"name": engine, "path": mount}, "path": path, "field": field,
		}}
	}
	submit := func(secrets gitlab.M, script ...string) *gitlab.Job {
		return w.Submit(gitlab.JobSpec{
			Variables: []gitlab.Variable{{Key: "VAULT_ID_TOKEN", Value: idToken, Masked: true}}, Script: script, Payload: gitlab.M{"secrets": secrets},
		})
	}

	job := submit(gitlab.M{
		"PASSWORD": secret("kv-v2", "secret", "prod", "password", false), "KEY": secret("kv-v2", "secret", "prod", "key", true),
		"TOKEN": secret("kv-v1", "old", "prod", "token", false),
	}, `echo "shown $PASSWORD $TOKEN"`, `echo "$PASSWORD $TOKEN" | tr a-z A-Z`, `tr a-z A-Z < "$KEY"; echo`)
	w.Finish(job, gitlab.Success)
	assert.Subset(t, job.Lines(), []string{"shown [MASKED] [MASKED]", "PA$$WORD-FROM-VAULT TOKEN-FROM-VERSION-ONE", "FIRST-LINE", "SECOND-LINE"})

	for name, tc := range map[string]struct {
		says   string
		secret gitlab.M
	}{
		"a path that the role may not read": {
			says: "permission denied", secret: secret("kv-v2", "secret", "other", "password", true),
		},
		"a missing field": {says: "secret not found: DB", secret: secret("kv-v2", "secret", "prod", "typo", true)},
		"another provider": {
			says: `provider "akeyless" is not supported`, secret: gitlab.M{"akeyless": gitlab.M{"name": "db"}},
		},
	} {
		w.Run(name, func(t *testing.T) {
			refused := submit(gitlab.M{"DB": tc.secret}, "true")
			assert.Equal(t, "runner_configuration_error", w.Finish(refused, gitlab.Failed).FailureReason)
			assert.Contains(t, refused.Log(), tc.says)
		})
	}
	pods := map[string]bool{}
	for _, event := range w.PodEvents() {
		pods[event.Pod.Name] = true
		assert.NotContains(t, event.Pod.String(), "from-vault")
	}
	assert.Len(t, pods, 1, "a job without its secrets got a pod")
	assert.NotContains(t, runner.Log(), "from-vault")
}
