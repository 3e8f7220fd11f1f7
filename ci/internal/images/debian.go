package images

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/ci/internal/host"
	"github.com/gitlabrunner/gitlab-runner/ci/internal/tools"
)

// mergedFolders are links into /usr, though older packages still name them.
var mergedFolders = []string{"/bin", "/sbin", "/lib", "/lib64"}

// ballast matches manuals, translations, and the servers and mail tools of git.
var ballast = regexp.MustCompile(`^/usr/share/(doc|man|info|locale|lintian|bash-completion|zsh|gitweb|perl5)/` +
	`|/(scalar|git-(daemon|shell|http-backend|http-push|imap-send))$`)

var copyrightNotice = regexp.MustCompile(`^/usr/share/doc/[^/]+(/copyright)?$`)

// debianTree unpacks packages. None of their scripts runs, so any architecture can be had without root.
func debianTree(ctx context.Context, set tools.PackageSet) (tree, error) {
	packages, err := tools.GetPackages(ctx, set)
	if err != nil {
		return nil, err
	}
	files := tree{}
	for _, deb := range packages {
		if err := files.addPackage(ctx, deb); err != nil {
			return nil, fmt.Errorf("unpacking %s: %w", deb, err)
		}
	}
	for _, folder := range mergedFolders {
		files[folder], files["/usr"+folder] = symlink("usr"+folder), entry{kind: tar.TypeDir, mode: 0o755}
	}
	files["/etc/ssl/certs/ca-certificates.crt"] = textFile(files.concatenate("/usr/share/ca-certificates/mozilla/"))
	return files, nil
}

func (t tree) addPackage(ctx context.Context, deb string) error {
	// Vulnerability scanners learn from this folder what an image without dpkg holds.
	control, err := host.Output(exec.CommandContext(ctx, "dpkg-deb", "--field", deb))
	if err != nil {
		return err
	}
	name, _, _ := strings.Cut(path.Base(deb), "_")
	t["/var/lib/dpkg/status.d/"+name] = textFile(control + "\n")

	archive, err := exec.CommandContext(ctx, "dpkg-deb", "--fsys-tarfile", deb).Output()
	if err != nil {
		return err
	}
	return t.addArchive(tar.NewReader(bytes.NewReader(archive)))
}

func (t tree) addArchive(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		place := mergedPath(header.Name)
		if place == "/" || ballast.MatchString(place) && !copyrightNotice.MatchString(place) {
			continue
		}
		const withoutSetID = 0o1777
		e := entry{kind: header.Typeflag, mode: header.Mode & withoutSetID, link: header.Linkname}
		e.content, err = io.ReadAll(archive)
		if err != nil {
			return err
		}
		switch {
		case e.kind == tar.TypeLink:
			e = symlink(mergedPath(e.link))
		case e.kind == tar.TypeSymlink && mergedPath(e.link) == place:
			continue // it joined /bin and /usr/bin, and would now hide its own target
		}
		t[place] = e
	}
}

// mergedPath returns the absolute path at which a package's file lies once /usr is merged.
func mergedPath(name string) string {
	name = path.Join("/", name)
	if slices.ContainsFunc(mergedFolders, func(folder string) bool { return strings.HasPrefix(name, folder+"/") }) {
		return "/usr" + name
	}
	return name
}

func (t tree) concatenate(folder string) string {
	var all strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if content := t[name].content; strings.HasPrefix(name, folder) && len(content) > 0 {
			fmt.Fprintf(&all, "%s\n", bytes.TrimSpace(content))
		}
	}
	return all.String()
}

func textFile(content string) entry {
	return entry{kind: tar.TypeReg, mode: 0o644, content: []byte(content)}
}
