package pod

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/spec"
)

// An image's name must not decide any of this.
func TestClassifyPull(t *testing.T) {
	const head = `failed to do request: Head "https://r.io/v2/NAME/manifests/1": `
	for name, c := range map[string]struct {
		message  string
		reason   spec.FailureReason
		patience time.Duration
	}{
		"containerd, no such tag": {`rpc error: code = NotFound desc = failed to pull and unpack image "r.io/NAME:NAME": failed to resolve reference "r.io/NAME:NAME": r.io/NAME:NAME: not found`, spec.ConfigurationError, 0},
		"containerd, no login":    {`failed to authorize: unexpected status from GET request to https://r.io/token?scope=repository%3ANAME%3Apull: 403 Forbidden`, spec.ConfigurationError, 0},
		"CRI-O, no such tag":      {`initializing source docker://r.io/NAME:NAME: reading manifest NAME in r.io/NAME: manifest unknown`, spec.ConfigurationError, 0},
		"policy Never":            {`Container image "NAME" is not present with pull policy of Never`, spec.ConfigurationError, 0},
		"no route":                {head + `read tcp 10.0.0.1:1->10.0.0.2:443: i/o timeout`, spec.DependencyFailure, outagePatience},
		"a closed port":           {head + `dial tcp 10.0.0.2:443: connect: connection refused`, spec.DependencyFailure, outagePatience},
		"a dropped connection":    {head + `EOF`, spec.DependencyFailure, outagePatience},
		"a slow handshake":        {head + `net/http: TLS handshake timeout`, spec.DependencyFailure, outagePatience},
		"a server's error":        {`pulling from host r.io failed with status code [manifests NAME]: 500 Internal Server Error`, spec.DependencyFailure, outagePatience},
		"a rate limit":            {`unexpected status code https://r.io/v2/NAME/manifests/1: 429 Too Many Requests`, spec.DependencyFailure, outagePatience},
		"no name server":          {head + `dial tcp: lookup r.io on 10.0.0.3:53: server misbehaving`, spec.DependencyFailure, lookupPatience},
		"no such host":            {head + `dial tcp: lookup r.io: no such host`, spec.DependencyFailure, 0},
		"a bad certificate":       {head + `tls: failed to verify certificate`, spec.DependencyFailure, 0},
		"a bad layer":             {`Back-off pulling image "NAME": failed to extract layer of r.io/NAME`, spec.ImagePullFailure, 0},
	} {
		t.Run(name, func(t *testing.T) {
			for _, image := range []string{"app", "mtls-proxy", "tls", "timeout", "unreachable", "toomanyrequests", "denied", "unauthorized", "forbidden", "x509", "eof", "lookup"} {
				reason, patience := classifyPull(strings.ReplaceAll(c.message, "NAME", image))
				assert.Equal(t, c.reason, reason, image)
				assert.Equal(t, c.patience, patience, image)
			}
		})
	}
}
