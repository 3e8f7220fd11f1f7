package artifacts

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/gitlabrunner/gitlab-runner/helpers/internal/archive"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/console"
	"github.com/gitlabrunner/gitlab-runner/helpers/internal/fileset"
	"github.com/gitlabrunner/gitlab-runner/internal/version"
)

// Provenance is what an archive's SLSA statement says of the job.
type Provenance struct {
	Generate      bool
	SchemaVersion string

	RunnerID     int64
	RunnerName   string
	ExecutorName string
	JobName      string
	RepoURL      string
	RepoDigest   string
	Parameters   []string // names of variables; values are never recorded
	StartedAt    string   // RFC 3339
	EndedAt      string
}

type object = map[string]any

type subject struct {
	Name   string            `json:"name"`
	Digest map[string]string `json:"digest"`
}

// addTo writes <name>-metadata.json, a statement about the files, and adds it to them.
func (p Provenance) addTo(files fileset.Files, name string, jobID int64, out console.Console) error {
	out.Infof("Generating artifacts statement")
	if p.SchemaVersion != "" && p.SchemaVersion != "v1" {
		out.Warnf("SLSA provenance version %q is not known; writing v1", p.SchemaVersion)
	}
	name += "-metadata.json"
	delete(files, name) // A dependency's statement is about to be replaced, and so is no subject.

	digests, err := subjects(files, out)
	if err != nil {
		return err
	}
	statement, err := p.statement(digests, strconv.FormatInt(jobID, 10))
	if err != nil {
		return err
	}
	content, err := json.MarshalIndent(statement, "", " ")
	if err != nil {
		return err
	}
	_ = os.Remove(name)                                        // It may be a link. WriteFile reports anything else that is in the way.
	if err := os.WriteFile(name, content, 0o644); err != nil { // The build's user may be another.
		return err
	}
	files[name], err = os.Lstat(name)
	return err
}

func (p Provenance) statement(digests []subject, jobID string) (object, error) {
	started, err := time.Parse(time.RFC3339, p.StartedAt)
	if err != nil {
		return nil, fmt.Errorf("--started-at: %w", err)
	}
	ended, err := time.Parse(time.RFC3339, p.EndedAt)
	if err != nil {
		return nil, fmt.Errorf("--ended-at: %w", err)
	}

	external := object{}
	for _, parameter := range p.Parameters {
		external[parameter] = ""
	}
	external["entryPoint"], external["source"] = p.JobName, p.RepoURL
	return object{
		"_type":         "https://in-toto.io/Statement/v0.1",
		"subject":       digests,
		"predicateType": "https://slsa.dev/provenance/v1",
		"predicate": object{
			"buildDefinition": object{
				"buildType":            "https://gitlab.com/gitlab-org/gitlab-runner/-/blob/v" + version.UpstreamVersion + "/PROVENANCE.md",
				"externalParameters":   external,
				"internalParameters":   object{"name": p.RunnerName, "executor": p.ExecutorName, "architecture": runtime.GOARCH, "job": jobID},
				"resolvedDependencies": []object{{"uri": p.RepoURL, "digest": object{"sha256": p.RepoDigest}}},
			},
			"runDetails": object{
				"builder":  object{"id": fmt.Sprintf("%s/-/runners/%d", p.RepoURL, p.RunnerID), "version": object{version.Name: version.Version}},
				"metadata": object{"invocationId": jobID, "startedOn": started.UTC(), "finishedOn": ended.UTC()},
			},
		},
	}, nil
}

// subjects takes a file that has vanished out of files, so that the archive holds none without a digest.
func subjects(files fileset.Files, out console.Console) ([]subject, error) {
	list := []subject{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !files[name].Mode().IsRegular() {
			continue
		}
		digest, err := digestOf(name)
		if errors.Is(err, archive.ErrVanished) {
			out.Warnf("%s: left out, as %v", name, err)
			delete(files, name)
			continue
		}
		if err != nil {
			return nil, err
		}
		list = append(list, subject{Name: name, Digest: map[string]string{"sha256": digest}})
	}
	return list, nil
}

func digestOf(name string) (string, error) {
	file, info, err := archive.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()

	hash := sha256.New()
	_, err = io.Copy(hash, io.LimitReader(file, info.Size()))
	return hex.EncodeToString(hash.Sum(nil)), err
}
