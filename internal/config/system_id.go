package config

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"regexp"

	"github.com/sirupsen/logrus"

	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

var (
	systemIDPattern = regexp.MustCompile(`^[sr]_[0-9a-zA-Z]{12}$`)
	machineIDFiles  = []string{"/var/lib/dbus/machine-id", "/etc/machine-id"}
)

// SystemID returns the name by which GitLab tells this manager from others with the same token.
// It is kept in .runner_system_id beside the config file, and made if it is not there.
func SystemID(configPath string, log logrus.FieldLogger) string {
	id, saved := ReadSystemID(configPath)
	if saved {
		return id
	}
	if err := writeAtomically(systemIDPath(configPath), []byte(id)); err != nil {
		log.Warnf("Cannot save the system ID %s, so the next start may have another: %v", id, err)
	}
	return id
}

// ReadSystemID is SystemID for commands that change nothing. It also reports whether the ID was on disk.
func ReadSystemID(configPath string) (id string, saved bool) {
	if id := readTrimmed(systemIDPath(configPath)); systemIDPattern.Match(id) {
		return string(id), true
	}
	for _, path := range machineIDFiles {
		if machineID := readTrimmed(path); len(machineID) > 0 {
			return systemIDOf(machineID), false
		}
	}
	return "r_" + rand.Text()[:12], false
}

// systemIDOf gives a machine the ID that upstream's runner gives it, without revealing the machine's own.
func systemIDOf(machineID []byte) string {
	mac := hmac.New(sha256.New, machineID)
	mac.Write([]byte("gitlab-runner"))
	return "s_" + hex.EncodeToString(mac.Sum(nil)[:6])
}

func systemIDPath(configPath string) string {
	return filepath.Join(filepath.Dir(configPath), ".runner_system_id")
}

// readTrimmed takes a file that cannot be read for an empty one.
func readTrimmed(path string) []byte {
	data, _ := textfile.Read(path)
	return bytes.TrimSpace(data)
}
