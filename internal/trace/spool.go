package trace

import (
	"fmt"
	"os"
)

const spillAt = 128 << 10

// spool keeps every byte of a trace, since GitLab may ask for any of them again. All but the newest
// go to a file with no name, which a crash cannot leave behind. With no room there they stay in memory.
type spool struct {
	file    *os.File
	spilled int64
	tail    []byte
	noDisk  bool
}

func (s *spool) size() int64 { return s.spilled + int64(len(s.tail)) }

func (s *spool) append(data []byte) {
	s.tail = append(s.tail, data...)
	if len(s.tail) >= spillAt && !s.noDisk {
		s.noDisk = s.spill() != nil
	}
}

func (s *spool) spill() error {
	if s.file == nil {
		file, err := os.CreateTemp("", "gitlab-runner-trace-")
		if err != nil {
			return err
		}
		s.file = file
		_ = os.Remove(file.Name())
	}
	if _, err := s.file.WriteAt(s.tail, s.spilled); err != nil {
		return err
	}
	s.spilled += int64(len(s.tail))
	s.tail = s.tail[:0]
	return nil
}

// read returns a copy of the bytes at [from, to).
func (s *spool) read(from, to int64) ([]byte, error) {
	data := make([]byte, to-from)
	onDisk := max(0, min(to, s.spilled)-from)
	if onDisk > 0 {
		if _, err := s.file.ReadAt(data[:onDisk], from); err != nil {
			return nil, fmt.Errorf("reading the job's log back: %w", err)
		}
	}
	copy(data[onDisk:], s.tail[max(0, from-s.spilled):])
	return data, nil
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
