package main

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
)

const (
	filesPerFolder = 100
	smallFile      = 4000
	largeFiles     = 10
)

// A load is a set of files of one size.
type load struct{ files, size int }

func loads(scale float64) []load {
	scaled := func(n float64) int { return max(int(n*scale), 1) }
	return []load{
		{largeFiles, scaled(100e6 / largeFiles)}, {largeFiles, scaled(1e9 / largeFiles)},
		{scaled(5_000), smallFile}, {scaled(50_000), smallFile},
	}
}

func (l load) String() string { return fmt.Sprintf("%d MB in %d files", l.files*l.size/1e6, l.files) }

// write makes the same files each time: a quarter noise, as in binaries, and the rest words.
func (l load) write(dir string) error {
	noise := rand.NewChaCha8([32]byte{})
	random := rand.New(noise)
	words := make([]string, 2000)
	for i := range words {
		words[i] = fmt.Sprintf("%x ", random.Uint32()>>random.IntN(20))
	}
	choice := rand.NewZipf(random, 1.2, 1, uint64(len(words)-1))

	var block []byte
	for i := range l.files {
		name := filepath.Join(dir, fmt.Sprint("package-", i/filesPerFolder), "lib", fmt.Sprint("file-", i))
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		err := writeFile(name, func(w io.Writer) (err error) {
			for left := l.size; left > 0 && err == nil; left -= smallFile {
				block = append(block[:0], make([]byte, smallFile/4)...)
				_, _ = noise.Read(block)
				for len(block) < smallFile {
					block = append(block, words[choice.Uint64()]...)
				}
				_, err = w.Write(block[:min(left, smallFile)])
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func writeFile(name string, write func(io.Writer) error) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 64<<10)
	return errors.Join(write(buffered), buffered.Flush(), file.Close())
}

// digest sums up the names and contents of the files below dir.
func digest(dir string) (uint32, error) {
	hash := crc32.NewIEEE()
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		defer file.Close()
		fmt.Fprintln(hash, name)
		_, err = io.Copy(hash, file)
		return err
	})
	return hash.Sum32(), err
}

// store stands in for both GitLab and an object store, with room for the one file at its path.
type store string

func (s store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		http.ServeFile(w, r, string(s))
		return
	}
	err := writeFile(string(s), func(file io.Writer) (err error) {
		var content io.Reader = r.Body
		if form, notForm := r.MultipartReader(); notForm == nil {
			content, err = form.NextPart()
			if err != nil {
				return err
			}
		}
		_, err = io.Copy(file, content)
		return err
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.WriteHeader(http.StatusCreated)
}
