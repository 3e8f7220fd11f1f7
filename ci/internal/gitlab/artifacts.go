package gitlab

import (
	"cmp"
	"crypto/sha256"
	"io"
	"net/http"
	"os"
)

// An Artifact is a file that a job has uploaded.
type Artifact struct {
	// Name is the file's name. Format and ExpireIn came with the upload.
	Name, Format, ExpireIn string
	// Path is where the file lies on this machine.
	Path string
	Size int64

	digest [sha256.Size]byte
}

// Artifact returns the job's upload of a type, such as "archive" or "junit", or nil.
func (j *Job) Artifact(kind string) *Artifact {
	return locked(j.server, func() *Artifact { return j.artifacts[kind] })
}

func (s *Server) uploadArtifact(w http.ResponseWriter, r *http.Request) {
	job := locked(s, func() *Job { return s.liveJob(w, r, jobToken(r)) })
	if job == nil {
		return
	}
	artifact, err := s.receive(r)
	if err != nil {
		reply(w, http.StatusBadRequest, M{"message": err.Error()})
		return
	}
	kind := cmp.Or(r.URL.Query().Get("artifact_type"), "archive")
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier := job.artifacts[kind]; earlier != nil && earlier.digest != artifact.digest {
		reply(w, http.StatusBadRequest, M{"message": "400 Bad request - another artifact of the same type already exists"})
		return
	}
	job.artifacts[kind] = artifact
	reply(w, http.StatusCreated, M{})
}

// receive streams the part named "file" to disk.
func (s *Server) receive(r *http.Request) (*Artifact, error) {
	parts, err := r.MultipartReader()
	if err != nil {
		return nil, err
	}
	part, err := parts.NextPart()
	for err == nil && part.FormName() != "file" {
		part, err = parts.NextPart()
	}
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(s.dir, "artifact-")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	query, digest := r.URL.Query(), sha256.New()
	size, err := io.Copy(io.MultiWriter(file, digest), part)
	return &Artifact{
		Name: part.FileName(), Format: cmp.Or(query.Get("artifact_format"), "zip"), ExpireIn: query.Get("expire_in"),
		Path: file.Name(), Size: size, digest: [sha256.Size]byte(digest.Sum(nil)),
	}, err
}

func (s *Server) downloadArtifact(w http.ResponseWriter, r *http.Request) {
	switch {
	case locked(s, func() *Job { return s.findLiveJob(jobToken(r)) }) == nil:
		refuse(w, http.StatusUnauthorized)
	case r.URL.Query().Get("direct_download") == "true":
		http.Redirect(w, r, s.URL+"/object-store/"+r.PathValue("id"), http.StatusFound)
	default:
		s.serveStoredArtifact(w, r)
	}
}

func (s *Server) serveStoredArtifact(w http.ResponseWriter, r *http.Request) {
	job := locked(s, func() *Job { return s.findJob(r) })
	if job == nil || job.Artifact("archive") == nil {
		refuse(w, http.StatusNotFound)
		return
	}
	http.ServeFile(w, r, job.Artifact("archive").Path)
}
