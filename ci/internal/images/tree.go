package images

import (
	"archive/tar"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// A tree is the files of one layer, by path.
type tree map[string]entry

type entry struct {
	kind    byte
	mode    int64
	owner   int
	link    string
	content []byte
}

func symlink(target string) entry { return entry{kind: tar.TypeSymlink, mode: 0o777, link: target} }

func (t tree) copy(source, target string) error {
	content, err := os.ReadFile(source)
	t[target] = entry{kind: tar.TypeReg, mode: 0o755, content: content}
	return err
}

var libraryInListing = regexp.MustCompile(`(/\S+) \(0x`)

func (t tree) copyWithLibraries(ctx context.Context, source, target string) error {
	// ldd fails on a static program or a script, which need nothing.
	listing, _ := host.Output(exec.CommandContext(ctx, "ldd", source))
	for _, match := range libraryInListing.FindAllStringSubmatch(listing, -1) {
		library, place := match[1], match[1]
		if strings.HasPrefix(library, tools.CacheDir()) {
			place = "/usr/lib/" + filepath.Base(library)
		}
		if err := t.copy(library, place); err != nil {
			return err
		}
	}
	return t.copy(source, target)
}

func busyboxTree(ctx context.Context) (tree, error) {
	busybox, err := tools.Get(ctx, tools.Busybox)
	if err != nil {
		return nil, err
	}
	applets, err := host.Output(exec.CommandContext(ctx, busybox, "--list-full"))
	if err != nil {
		return nil, err
	}
	files := tree{
		"/tmp":        {kind: tar.TypeDir, mode: 0o1777},
		"/root":       {kind: tar.TypeDir, mode: 0o700},
		"/etc/passwd": {kind: tar.TypeReg, mode: 0o644, content: []byte("root:x:0:0::/root:/bin/sh\nci:x:1000:1000::/tmp:/bin/sh\n")},
		"/etc/group":  {kind: tar.TypeReg, mode: 0o644, content: []byte("root:x:0:\nci:x:1000:\n")},
	}
	for applet := range strings.FieldsSeq(applets) {
		files["/"+applet] = symlink("/bin/busybox")
	}
	// Where /usr is merged, busybox lists its shell under /usr/bin only.
	files["/bin/sh"] = symlink("/bin/busybox")
	return files, files.copy(busybox, "/bin/busybox")
}

func programTree(ctx context.Context, program tools.Program) (tree, error) {
	path, err := tools.Get(ctx, program)
	if err != nil {
		return nil, err
	}
	files := tree{}
	if err := files.copyWithLibraries(ctx, path, "/usr/bin/"+program.Name); err != nil {
		return nil, err
	}
	switch program.Name {
	case tools.Bash.Name:
		files["/bin/bash"] = symlink("/usr/bin/bash")
	case tools.Git.Name:
		err = files.addGitCore(ctx)
	}
	return files, err
}

func (t tree) addGitCore(ctx context.Context) error {
	_, core, err := tools.GetGit(ctx)
	if err != nil {
		return err
	}
	// The copy looks for its parts where it was built to, wherever they lie on this machine.
	place := core
	if strings.HasPrefix(core, tools.CacheDir()) {
		place = "/usr/lib/git-core"
	}
	for _, name := range []string{"git-remote-http", "git-submodule", "git-sh-setup", "git-sh-i18n"} {
		if err := t.copyWithLibraries(ctx, filepath.Join(core, name), filepath.Join(place, name)); err != nil {
			return err
		}
	}
	t[filepath.Join(place, "git-remote-https")] = symlink("git-remote-http")
	t[filepath.Join(place, "git")] = symlink("/usr/bin/git")
	t["/usr/share/git-core/templates/hooks"] = entry{kind: tar.TypeDir, mode: 0o755}
	return nil
}
