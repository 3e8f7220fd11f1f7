// Package textfile reads the small text files that an operator writes: the config, patches, keys and certificates.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is four times what a ConfigMap can hold.
const MaxSize = 4 << 20

// Read returns a file's text without its byte order mark. A file whose mark says UTF-16 comes back as UTF-8,
// and any other as it is.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	text, err := io.ReadAll(io.LimitReader(NewReader(file), MaxSize+1))
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s is over the limit of %d MiB for a configuration file", path, MaxSize>>20)
	}
	return text, err
}

// NewReader decodes a stream of any size as Read does a file.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
