package spec

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestJobURL(t *testing.T) {
	for name, tc := range map[string]struct{ repo, want string }{
		"credentials are left out": {
			repo: "https://gitlab-ci-token:secret@gitlab.example.com:8443/a/b.git?token=secret",
			want: "https://gitlab.example.com:8443/a/b/-/jobs/7",
		},
		"an address that does not parse": {repo: "https://secret@%", want: ""},
		"no address":                     {repo: "", want: ""},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, (&Payload{ID: 7, Git: Git{RepoURL: tc.repo}}).JobURL())
		})
	}
}
