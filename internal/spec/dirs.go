package spec

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// ProjectPath is the project's path on GitLab, as its repository's address gives it. It never leads
// out of a folder that it is joined to.
func (p *Payload) ProjectPath() string {
	if address := p.RepoURL(); address != nil && address.Host != "" {
		if slug := path.Clean("/" + strings.TrimSuffix(address.Path, ".git")); slug != "/" {
			return slug[1:]
		}
	}
	return "project-" + strconv.FormatInt(p.Info.ProjectID, 10)
}

func (j *Job) setProjectDir(customAllowed bool) error {
	j.ProjectDir = path.Join(j.BuildsDir, j.ProjectPath())
	if outlivesPod(&j.Runner.Kubernetes, j.BuildsDir) {
		slot := strconv.Itoa(j.Assignment.ProjectConcurrentID)
		j.ProjectDir = path.Join(j.BuildsDir, j.Runner.ShortToken(), slot, j.ProjectPath())
	}

	variables := j.unexpanded()
	if variables.Expand(variables.Get("GIT_STRATEGY")) == "empty" {
		j.ProjectDir += "-empty"
	}
	custom := variables.Expand(variables.Get("GIT_CLONE_PATH"))
	if custom == "" {
		return nil
	}
	if !customAllowed {
		return Fail(ConfigurationError, "setting GIT_CLONE_PATH is not allowed: this runner has custom_build_dir turned off")
	}
	custom = path.Clean(custom)
	if !IsWithin(custom, j.BuildsDir) {
		return Fail(ConfigurationError, "GIT_CLONE_PATH \"%s\" has to be within %q", variables.Expand(variables.Get("GIT_CLONE_PATH")), j.BuildsDir)
	}
	j.ProjectDir = custom
	return nil
}

// IsWithin reports whether dir is the folder, or lies below it. Both paths must be clean.
func IsWithin(dir, folder string) bool {
	return strings.HasPrefix(dir+"/", strings.TrimSuffix(folder, "/")+"/")
}

// outlivesPod reports whether dir is a volume that other jobs may be using too.
func outlivesPod(k *common.KubernetesConfig, dir string) bool {
	var mounts []string
	for _, volume := range k.Volumes.HostPath {
		mounts = append(mounts, volume.MountPath)
	}
	for _, volume := range k.Volumes.PVC {
		mounts = append(mounts, volume.MountPath)
	}
	for _, volume := range k.Volumes.CSI {
		mounts = append(mounts, volume.MountPath)
	}
	for _, volume := range k.Volumes.NFS {
		mounts = append(mounts, volume.MountPath)
	}
	return slices.ContainsFunc(mounts, func(mount string) bool { return path.Clean(mount) == dir })
}
