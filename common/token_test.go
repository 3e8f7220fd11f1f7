package common

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestShortenToken(t *testing.T) {
	for token, want := range map[string]string{
		"":                         "",
		"abc":                      "abc",
		"abcdefghijklm":            "abcdefghi",
		"glrt-abcdefghijklm":       "abcdefghi",
		"glrt-t2_abcdefghijklm":    "abcdefghi",
		"t3_abcdefghijklm":         "abcdefghi",
		"glrtr-abcdefghijklm":      "abcdefghi",
		"glcbt-64_abcdefghijklm":   "64_abcdef",
		"GR1348941abcdefghijklm":   "abcdefghi",
		"glrt--bcdefghijklm":       "r-bcdefgh",
		"glrt-abcdefgh_jklm":       "abcdefghr",
		"glrt-_bcdefg-ijklm":       "r_bcdefgr",
		"not-glrt-abcdefghijklmno": "not-glrtr",
	} {
		assert.Equal(t, want, ShortenToken(token), token)
	}
}
