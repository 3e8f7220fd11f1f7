package archive

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// setLinkTime dates a symbolic link itself, which os.Root cannot. A link dated now would make a cache
// that has just been restored look changed.
func setLinkTime(parent *os.Root, base string, modified time.Time) error {
	dir, err := parent.Open(".")
	if err != nil {
		return unlessForbidden(err)
	}
	defer dir.Close()

	stamp := unix.NsecToTimespec(modified.UnixNano())
	return unlessForbidden(unix.UtimesNanoAt(int(dir.Fd()), base, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW))
}
