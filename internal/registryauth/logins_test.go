package registryauth

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

func jobWith(variable string) *spec.Job {
	return &spec.Job{
		Payload: &spec.Payload{Credentials: []spec.Credential{{Type: "registry", URL: "gitlab.example:5050", Username: "payload", Password: "p"}}},
		Env:     spec.Variables{{Key: Variable, Value: variable}},
	}
}

func TestHelpers(t *testing.T) {
	images := []string{"ecr.example/team/app:1", "ecr.example/team/db", "postgres:17", "Not An Image"}
	for name, tc := range map[string]struct {
		variable, manager string
		asked             []Request
		users             map[string]string // by address, beside the payload's
	}{
		"a registry that no image uses is not asked about": {
			variable: `{"credHelpers": {"ecr.example": "ecr", "unused.example": "ecr", "ecr.example/te": "ecr"}}`,
			asked:    []Request{{"ecr", "ecr.example"}},
			users:    map[string]string{"ecr.example": "ecr"},
		},
		"a store is asked about each registry that has no helper of its own": {
			manager: `{"credsStore": "pass", "credHelpers": {"ecr.example": "ecr"}}`,
			asked:   []Request{{"pass", hubAddress}, {"ecr", "ecr.example"}},
			users:   map[string]string{hubAddress: "pass", "ecr.example": "ecr"},
		},
		"an empty name keeps a registry from the store": {
			manager: `{"credsStore": "pass", "credHelpers": {"ecr.example": "", "index.docker.io": ""}, "auths": {"ecr.example": {"username": "file"}}}`,
			users:   map[string]string{"ecr.example": "file"},
		},
		"a helper beats the auths beside it": {
			variable: `{"credHelpers": {"ecr.example": "ecr"}, "auths": {"https://ecr.example": {"username": "file"}}}`,
			asked:    []Request{{"ecr", "ecr.example"}},
			users:    map[string]string{"ecr.example": "ecr"},
		},
		"a stronger source spares the call": {
			variable: `{"auths": {"ecr.example": {"username": "job"}}, "credHelpers": {"docker.io": "hub"}}`,
			manager:  `{"credsStore": "pass"}`,
			asked:    []Request{{"hub", hubAddress}},
			users:    map[string]string{"ecr.example": "job", hubAddress: "hub"},
		},
		"a helper without a login leaves it to the next source": {
			variable: `{"credHelpers": {"ecr.example": "none"}}`,
			manager:  `{"credHelpers": {"ecr.example": "ecr"}}`,
			asked:    []Request{{"none", "ecr.example"}, {"ecr", "ecr.example"}},
			users:    map[string]string{"ecr.example": "ecr"},
		},
		"a store is asked in the spelling that Docker saved": {
			manager: `{"credsStore": "pass", "auths": {"https://ecr.example": {}}}`,
			asked:   []Request{{"pass", hubAddress}, {"pass", "https://ecr.example"}},
			users:   map[string]string{hubAddress: "pass", "ecr.example": "pass"},
		},
		"a job's spelling never reaches a helper": {
			variable: `{"credHelpers": {"https://ecr.example/other.example": "ecr", "ecr.example/team/db": "db"}}`,
			asked:    []Request{{"ecr", "ecr.example"}, {"db", "ecr.example"}},
			users:    map[string]string{"ecr.example": "ecr", "ecr.example/team/db": "db"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			sources, warnings, err := Read(jobWith(tc.variable), []byte(tc.manager))
			require.NoError(t, err)
			assert.Empty(t, warnings)
			assert.True(t, sources.NamesHelper())

			var asked []Request
			users := map[string]string{}
			for address, login := range sources.Logins(images, func(r Request) Login {
				asked = append(asked, r)
				if r.Helper == "none" {
					return Login{}
				}
				return Login{Username: r.Helper, Password: "p"}
			}) {
				users[address] = login.Username
			}
			tc.users["gitlab.example:5050"] = "payload"
			assert.Equal(t, tc.asked, asked)
			assert.Equal(t, tc.users, users)
		})
	}
}

func TestACloudsHelperIsAskedOnlyAboutThatCloud(t *testing.T) {
	images := []string{
		"gcr.io/p/app", "europe-docker.pkg.dev:443/p/app", "team.azurecr.io/app",
		"mirror.example/app", "notgcr.io/app", "team.azurecr.io.example/app", "postgres",
		"123456789012.dkr.ecr.eu-west-1.amazonaws.com/app", "123456789012.dkr.ecr.eu-west-1.amazonaws.com.example/app",
	}
	google := []string{"europe-docker.pkg.dev:443", "gcr.io"}
	for name, tc := range map[string]struct {
		variable, manager string
		asked             []string
		warnings          int
	}{
		"a job's store":               {variable: `{"credsStore": "gcr"}`, asked: google},
		"the manager's store":         {manager: `{"credsStore": "gcr"}`, asked: google},
		"a host that only looks like": {variable: `{"credsStore": "acr-env"}`, asked: []string{"team.azurecr.io"}},
		"a host that only begins like": {
			variable: `{"credsStore": "ecr-login"}`, asked: []string{"123456789012.dkr.ecr.eu-west-1.amazonaws.com"},
		},
		"a job names another host": {
			variable: `{"credHelpers": {"mirror.example": "gcr", "https://gcr.io": "gcr"}}`, asked: []string{"gcr.io"}, warnings: 1,
		},
		"the operator names another host": {manager: `{"credHelpers": {"mirror.example": "gcr"}}`, asked: []string{"mirror.example"}},
	} {
		t.Run(name, func(t *testing.T) {
			sources, warnings, err := Read(jobWith(tc.variable), []byte(tc.manager))
			require.NoError(t, err)
			assert.Len(t, warnings, tc.warnings)
			var asked []string
			sources.Logins(images, func(r Request) Login {
				asked = append(asked, r.Address)
				return Login{}
			})
			assert.Equal(t, tc.asked, asked)
		})
	}
}

func TestAHelpersNameHoldsNoPath(t *testing.T) {
	for name, tc := range map[string]struct{ variable, manager, says string }{
		"a store":             {variable: `{"credsStore": "../bin/tool"}`, says: Variable},
		"an unused registry":  {variable: `{"credHelpers": {"unused.example": "/bin/tool"}}`, says: Variable},
		"the manager's store": {manager: `{"credsStore": "bin\\tool"}`, says: "the runner's Docker config"},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, err := Read(jobWith(tc.variable), []byte(tc.manager))
			assert.ErrorContains(t, err, tc.says+" names a credential helper by a path")
		})
	}
}

func TestAByteOrderMarkIsHonoured(t *testing.T) {
	const text = `{"auths": {"a.example": {"username": "ü", "password": "p"}}}` + "\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for name, data := range map[string]string{"UTF-8": "\ufeff" + text, "UTF-16": utf16} {
		t.Run(name, func(t *testing.T) {
			c, err := parse([]byte(data))
			require.NoError(t, err)
			assert.Equal(t, map[string]Login{"a.example": {Username: "ü", Password: "p"}}, c.Auths)
		})
	}
}

func FuzzLogins(f *testing.F) {
	f.Add("null", "")
	f.Add(`{"a": {"username": "u"}, "b": 1}`, "a/b")
	f.Add(`{"auths": {"a.example": {"auth": "dTpw"}, "b": null}, "credsStore": "s", "credHelpers": {"https://c.example/v1/": "h"}}`, "c.example/d:1")
	f.Fuzz(func(t *testing.T, variable, image string) {
		sources, _, err := Read(jobWith(variable), nil)
		if err != nil {
			require.Empty(t, sources)
		}
		for _, login := range sources.Logins([]string{image}, func(r Request) Login {
			require.Regexp(t, `^[^/]+$`, r.Helper)
			require.True(t, r.Address == hubAddress || len(r.Address) < len(image), r.Address)
			return Login{Username: "helper"}
		}) {
			require.NotEmpty(t, login)
			require.Empty(t, login.Auth)
		}
	})
}
