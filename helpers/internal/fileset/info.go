package fileset

import (
	"io/fs"
	"path"
	"syscall"
	"time"
)

// info is what archives record of a file, in a quarter of the space that Lstat's answer takes. One is
// held for each file.
type info struct {
	path     string
	size     int64
	modified int64 // Unix nanoseconds
	mode     fs.FileMode
	uid, gid uint32
}

func compact(name string, full fs.FileInfo) *info {
	i := &info{path: name, size: full.Size(), modified: full.ModTime().UnixNano(), mode: full.Mode()}
	if stat, ok := full.Sys().(*syscall.Stat_t); ok {
		i.uid, i.gid = stat.Uid, stat.Gid
	}
	return i
}

func (i *info) Name() string       { return path.Base(i.path) }
func (i *info) Size() int64        { return i.size }
func (i *info) Mode() fs.FileMode  { return i.mode }
func (i *info) ModTime() time.Time { return time.Unix(0, i.modified) }
func (i *info) IsDir() bool        { return i.mode.IsDir() }
func (i *info) Sys() any           { return &syscall.Stat_t{Uid: i.uid, Gid: i.gid} }
