package archive

import (
	"io"
	"os"
)

const spoolMemory = 2 << 20

// spool holds one compressed file at a time: its start in memory, and the rest in a temporary file.
type spool struct {
	dir     string
	head    []byte
	file    *os.File
	spilled int64
}

func (s *spool) reset() { s.head, s.spilled = s.head[:0], 0 }

func (s *spool) size() int64 { return int64(len(s.head)) + s.spilled }

func (s *spool) Write(data []byte) (int, error) {
	if s.spilled == 0 && len(s.head)+len(data) <= spoolMemory {
		s.head = append(s.head, data...)
		return len(data), nil
	}
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, "spool_")
		if err != nil {
			return 0, err
		}
		_ = os.Remove(file.Name()) // With no name, its space is freed even if the helper is killed.
		s.file = file
	}
	n, err := s.file.WriteAt(data, s.spilled)
	s.spilled += int64(n)
	return n, err
}

func (s *spool) copyTo(w io.Writer, buffer []byte) error {
	if _, err := w.Write(s.head); err != nil || s.spilled == 0 {
		return err
	}
	_, err := io.CopyBuffer(w, io.NewSectionReader(s.file, 0, s.spilled), buffer)
	return err
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
