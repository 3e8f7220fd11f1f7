package spec

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestJobURL(t *testing.T) {
	for repo, want := range map[string]string{
		"https://gitlab-ci-token:secret@gitlab.example.com:8443/a/b.git?token=secret": "https://gitlab.example.com:8443/a/b/-/jobs/7",
		"https://secret@%": "",
		"":                 "",
	} {
		assert.Equal(t, want, (&Payload{ID: 7, Git: Git{RepoURL: repo}}).JobURL(), repo)
	}
}
