package network

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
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

// TLSFault says why the file that one of the tls-*-file keys names cannot be used.
type TLSFault struct {
	Key string
	Err error
}

func (f *TLSFault) Error() string { return f.Key + ": " + f.Err.Error() }

// CheckTLSFiles returns what would keep New from using the files that a runner's keys name.
func CheckTLSFiles(runner *common.RunnerConfig, certsDir string) []*TLSFault {
	base, err := apiURL(runner.URL)
	if err != nil {
		return nil // The address has a check of its own.
	}
	files, material := tlsFilesOf(runner, base, certsDir), &tlsMaterial{}
	// New warns of a missing file.
	quiet := &logrus.Logger{Out: io.Discard}
	var faults []*TLSFault
	if runner.TLSCAFile != "" {
		faults = append(faults, files.loadRoots(material, quiet))
	}
	if runner.TLSCertFile != "" || runner.TLSKeyFile != "" {
		faults = append(faults, files.loadPair(material, quiet))
	}
	return slices.DeleteFunc(faults, func(fault *TLSFault) bool { return fault == nil })
}

// read gives "" for a file that is not there: it may be mounted later, and the system's roots may do.
func (f tlsFile) read(log logrus.FieldLogger) (string, *TLSFault) {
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
	return "", &TLSFault{f.key, err}
}

// load reads the roots and the client's pair. One that has a fault stays as it is in last.
func (f tlsFiles) load(last tlsMaterial, log logrus.FieldLogger) (material tlsMaterial, faults []*TLSFault) {
	rootsFault, pairFault := f.loadRoots(&material, log), f.loadPair(&material, log)
	if rootsFault != nil {
		material.roots, material.pem.CAChain = last.roots, last.pem.CAChain
		faults = append(faults, rootsFault)
	}
	if pairFault != nil {
		material.certificates, material.pem.Cert, material.pem.Key = last.certificates, last.pem.Cert, last.pem.Key
		faults = append(faults, pairFault)
	}
	return material, faults
}

// isConfigured reports whether a key names a file that has the fault. Otherwise it was found in the certs folder.
func (f tlsFiles) isConfigured(fault *TLSFault) bool {
	if fault.Key == f.ca.key {
		return f.ca.configured
	}
	return f.cert.configured || f.key.configured
}

func (f tlsFiles) loadRoots(into *tlsMaterial, log logrus.FieldLogger) *TLSFault {
	ca, fault := f.ca.read(log)
	if ca == "" {
		return fault
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM([]byte(ca)) {
		return &TLSFault{f.ca.key, fmt.Errorf("%s holds no PEM certificate", f.ca.path)}
	}
	into.roots, into.pem.CAChain = roots, ca
	return nil
}

func (f tlsFiles) loadPair(into *tlsMaterial, log logrus.FieldLogger) *TLSFault {
	cert, certFault := f.cert.read(log)
	key, keyFault := f.key.read(log)
	if certFault != nil || keyFault != nil || cert+key == "" {
		return cmp.Or(certFault, keyFault)
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return &TLSFault{f.cert.key, fmt.Errorf("%q and %s %q are not a pair: %w", f.cert.path, f.key.key, f.key.path, err)}
	}
	into.certificates, into.pem.Cert, into.pem.Key = []tls.Certificate{pair}, cert, key
	return nil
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
