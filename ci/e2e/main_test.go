// Package e2e tests the binary from outside, on a real cluster. See ci/internal/harness.
package e2e

import (
	"testing"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
