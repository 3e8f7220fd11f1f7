package credhelper

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/registryauth"
)

var request = registryauth.Request{Helper: "under-test", Address: "registry.example"}

func install(t *testing.T, script string) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "docker-credential-under-test"), []byte("#!/bin/sh\n"+script), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestGet(t *testing.T) {
	for name, tc := range map[string]struct {
		script       string
		want         registryauth.Login
		says, stderr string
	}{
		"a login": {
			script: `printf '{"ServerURL": "other.example", "Username": "%s", "Secret": "%s"}' "$*" "$(cat)"`,
			want:   registryauth.Login{Username: "get", Password: "registry.example"},
		},
		"a login and an agent that stays": {
			script: `echo '{"Username": "u", "Secret": "p"}'; sleep 3 &`, want: registryauth.Login{Username: "u", Password: "p"},
		},
		"no login":          {script: "echo credentials not found in native keychain; exit 1"},
		"a failure":         {script: "echo s3cret; echo no identity >&2; exit 3", says: "exit status 3", stderr: "no identity"},
		"not JSON":          {script: "echo s3cret", says: "not JSON"},
		"too long":          {script: `printf '{"Secret": "s3cret%070000d"}' 1`, says: "at most 64 KiB"},
		"an identity token": {script: `echo '{"Username": "<token>", "Secret": "s3cret"}'`, says: "identity token"},
	} {
		t.Run(name, func(t *testing.T) {
			install(t, tc.script)
			login, err := Get(t.Context(), request)
			assert.Equal(t, tc.want, login)
			if tc.says == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, tc.says)
			assert.NotContains(t, err.Error(), "s3cret")
			failure, _ := errors.AsType[*Error](err)
			assert.Equal(t, tc.stderr, failure.Stderr)
		})
	}
}

func TestAHelperThatIsNotInstalled(t *testing.T) {
	_, err := Get(t.Context(), request)
	assert.ErrorContains(t, err, `"docker-credential-under-test": executable file not found`)
}

func TestAHelperThatHangsIsKilledWithItsChildren(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	install(t, "sleep 3600 >"+fifo+" & wait")
	ctx, cancel := context.WithCancelCause(t.Context())
	failed := make(chan error)
	go func() {
		_, err := Get(ctx, request)
		failed <- err
	}()

	// The FIFO opens when the child runs, and ends when the child does.
	child, err := os.Open(fifo)
	require.NoError(t, err)
	defer child.Close()
	cancel(errors.New("too slow"))
	require.EqualError(t, <-failed, "too slow")
	_, err = io.ReadAll(child)
	assert.NoError(t, err)
}
