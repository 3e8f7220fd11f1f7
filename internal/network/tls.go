package network

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/spec"
	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// tlsFile is where one of the tls-*-file keys points, or where the certs folder would hold that file.
type tlsFile struct {
	key, path  string
	configured bool
}

type tlsFiles struct{ ca, cert, key tlsFile }

// tlsStamp changes when one of the files does.
type tlsStamp [3]struct{ modified, size int64 }

// tlsMaterial is what the files hold.
type tlsMaterial struct {
	pem          spec.TLS
	roots        *x509.CertPool // nil: the system's
	certificates []tls.Certificate
}

func tlsFilesOf(runner *common.RunnerConfig, base *url.URL, certsDir string) tlsFiles {
	file := func(key, configured, suffix string) tlsFile {
		if configured == "" && certsDir != "" {
			return tlsFile{key: key, path: filepath.Join(certsDir, base.Hostname()+suffix)}
		}
		return tlsFile{key: key, path: configured, configured: true}
	}
	return tlsFiles{
		ca:   file("tls-ca-file", runner.TLSCAFile, ".crt"),
		cert: file("tls-cert-file", runner.TLSCertFile, ".auth.crt"),
		key:  file("tls-key-file", runner.TLSKeyFile, ".auth.key"),
	}
}

func (f tlsFiles) stamp() (stamp tlsStamp) {
	for i, file := range []tlsFile{f.ca, f.cert, f.key} {
		if stat, err := os.Stat(file.path); err == nil {
			stamp[i].modified, stamp[i].size = stat.ModTime().UnixNano(), stat.Size()
		}
	}
	return stamp
}

// read gives "" for a file that is not there: it may be mounted later, and the system's roots may do.
func (f tlsFile) read(log logrus.FieldLogger) (string, error) {
	if f.path == "" {
		return "", nil
	}
	data, err := textfile.Read(f.path)
	switch {
	case err == nil:
		return string(data), nil
	case !f.configured:
		return "", nil
	case errors.Is(err, fs.ErrNotExist):
		log.Warnf("%s: %s does not exist; going on without it until it does", f.key, f.path)
		return "", nil
	}
	return "", fmt.Errorf("%s: %w", f.key, err)
}

func (f tlsFiles) load(log logrus.FieldLogger) (tlsMaterial, error) {
	ca, caErr := f.ca.read(log)
	cert, certErr := f.cert.read(log)
	key, keyErr := f.key.read(log)
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return tlsMaterial{}, err
	}
	material := tlsMaterial{pem: spec.TLS{CAChain: ca}}
	if ca != "" {
		var err error
		if material.roots, err = x509.SystemCertPool(); err != nil {
			material.roots = x509.NewCertPool()
		}
		if !material.roots.AppendCertsFromPEM([]byte(ca)) {
			return tlsMaterial{}, fmt.Errorf("%s: %s holds no PEM certificate", f.ca.key, f.ca.path)
		}
	}
	if cert != "" || key != "" {
		pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
		if err != nil {
			return tlsMaterial{}, fmt.Errorf("%s %q and %s %q are not a pair: %w", f.cert.key, f.cert.path, f.key.key, f.key.path, err)
		}
		material.certificates, material.pem.Cert, material.pem.Key = []tls.Certificate{pair}, cert, key
	}
	return material, nil
}

// forJob returns what a job needs to reach the server of a connection. Without a CA file, that is the chain
// by which the manager trusts the server: the job's images may not have the manager's roots.
func (m tlsMaterial) forJob(state *tls.ConnectionState) spec.TLS {
	files := m.pem
	if files.CAChain != "" || state == nil {
		return files
	}
	var blocks []string
	for _, certificate := range slices.Concat(state.VerifiedChains...) {
		block := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
		if !slices.Contains(blocks, block) {
			blocks = append(blocks, block)
		}
	}
	files.CAChain = strings.Join(blocks, "")
	return files
}
