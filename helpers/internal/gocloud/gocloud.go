// Package gocloud speaks the dialect in which the official helper is told about a cache object: a
// gocloud.dev bucket URL, with temporary credentials in variables. The manager writes it and our helper
// reads it.
package gocloud

import (
	"fmt"
	"strings"
)

// escape spells the characters that a gocloud.dev driver keeps out of object names as the driver does.
// What is signed must be the name that the helper ends up asking for.
func escape(key string, unwanted func(rune) bool) string {
	var name strings.Builder
	for i, r := range key {
		if r < ' ' || unwanted(r) || (r == '/' && strings.HasSuffix(key[:i], "..")) {
			fmt.Fprintf(&name, "__%#x__", r)
		} else {
			name.WriteRune(r)
		}
	}
	return name.String()
}
