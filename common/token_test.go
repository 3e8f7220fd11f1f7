package common

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestShortenToken(t *testing.T) {
	for name, tc := range map[string]struct{ token, want string }{
		"empty":                               {token: "", want: ""},
		"short":                               {token: "abc", want: "abc"},
		"no prefix":                           {token: "abcdefghijklm", want: "abcdefghi"},
		"a runner's prefix":                   {token: "glrt-abcdefghijklm", want: "abcdefghi"},
		"a runner's and a partition's prefix": {token: "glrt-t2_abcdefghijklm", want: "abcdefghi"},
		"a partition's prefix":                {token: "t3_abcdefghijklm", want: "abcdefghi"},
		"a registered runner's prefix":        {token: "glrtr-abcdefghijklm", want: "abcdefghi"},
		"a job's prefix":                      {token: "glcbt-64_abcdefghijklm", want: "64_abcdef"},
		"a registration token's prefix":       {token: "GR1348941abcdefghijklm", want: "abcdefghi"},
		"a dash at the start":                 {token: "glrt--bcdefghijklm", want: "r-bcdefgh"},
		"an underscore at the end":            {token: "glrt-abcdefgh_jklm", want: "abcdefghr"},
		"punctuation at both ends":            {token: "glrt-_bcdefg-ijklm", want: "r_bcdefgr"},
		"a prefix that is not at the start":   {token: "not-glrt-abcdefghijklmno", want: "not-glrtr"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, ShortenToken(tc.token))
		})
	}
}
