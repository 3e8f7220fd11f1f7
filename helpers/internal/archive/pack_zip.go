package archive

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math/big"
	"runtime"
	"sync"
	"syscall"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"github.com/saracen/fastzip"
	"github.com/saracen/zipextra"
	upstream "gitlab.com/gitlab-org/gitlab-runner/commands/helpers/archive"
	"golang.org/x/sync/errgroup"
)

const (
	// maxZipWorkers keeps memory flat on a large node: each worker has buffers of its own.
	maxZipWorkers = 4

	zipVersion        = 20
	zipFlagDescriptor = 0x8
	zipFlagUTF8       = 0x800
)

// zipWriter adds items to a zip. Its methods are safe for concurrent use.
type zipWriter struct {
	method     uint16
	compressor zip.Compressor

	mu     sync.Mutex
	writer *zip.Writer
	buffer []byte
}

func (p Packer) writeZip(ctx context.Context, w io.Writer, from *source) error {
	z := &zipWriter{writer: zip.NewWriter(w), buffer: make([]byte, bufferSize)}
	z.method, z.compressor = p.zipCompression()
	if z.method != zip.Store {
		z.writer.RegisterCompressor(z.method, z.compressor)
	}
	var err error
	if workers := min(runtime.GOMAXPROCS(0), maxZipWorkers); p.StageDir != "" && z.method != zip.Store && workers > 1 {
		err = z.addInParallel(ctx, from, workers, p.StageDir)
	} else {
		err = from.each(ctx, z.add)
	}
	if err != nil {
		return err
	}
	return z.writer.Close()
}

func (p Packer) zipCompression() (uint16, zip.Compressor) {
	if p.Level == upstream.FastestCompression {
		return zip.Store, nil
	}
	if p.Format == ZipZstd {
		return zstd.ZipMethodWinZip, fastzip.ZstdCompressor(int(zstdLevel(p.Level)))
	}
	level := map[Level]int{upstream.FastCompression: 1, upstream.SlowCompression: 7, upstream.SlowestCompression: 9}[p.Level]
	return zip.Deflate, fastzip.FlateCompressor(cmp.Or(level, 5))
}

// addInParallel has workers compress the files. Folders and links are added at once, so each comes before
// the entries below it.
func (z *zipWriter) addInParallel(ctx context.Context, from *source, workers int, stageDir string) error {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan *item)
	for range workers {
		group.Go(func() error {
			staged, buffer := &spool{dir: stageDir}, make([]byte, bufferSize)
			defer staged.close()
			for it := range queue {
				if err := z.addStaged(it, staged, buffer); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := from.each(ctx, func(it *item) error {
		if it.file == nil || it.Size() == 0 {
			return z.add(it)
		}
		select {
		case queue <- it:
			return nil
		case <-ctx.Done():
			it.close()
			return ctx.Err()
		}
	})
	close(queue)
	return cmp.Or(group.Wait(), err)
}

// add compresses an item straight into the zip, and closes it.
func (z *zipWriter) add(it *item) error {
	defer it.close()
	switch {
	case it.target != "":
		return z.addLink(it)
	case it.Size() == 0:
		return z.stream(it, zip.Store)
	}
	return z.stream(it, z.method)
}

func (z *zipWriter) stream(it *item, method uint16) error {
	z.mu.Lock()
	defer z.mu.Unlock()
	entry, err := z.writer.CreateHeader(zipHeader(it, method))
	if err != nil || it.file == nil {
		return err
	}
	packed, err := it.copyTo(entry, z.buffer)
	if err == nil {
		it.checkSize(packed)
	}
	return err
}

// addLink puts the sizes before the content, which programs that read a zip as a stream need for a link.
func (z *zipWriter) addLink(it *item) error {
	header := rawZipHeader(it, zip.Store)
	header.CRC32 = crc32.ChecksumIEEE([]byte(it.target))
	header.CompressedSize64, header.UncompressedSize64 = uint64(len(it.target)), uint64(len(it.target))

	z.mu.Lock()
	defer z.mu.Unlock()
	entry, err := z.writer.CreateRaw(header)
	if err == nil {
		_, err = io.WriteString(entry, it.target)
	}
	return err
}

// addStaged compresses a file into staged, holds the zip only while it copies the result, and closes the file.
func (z *zipWriter) addStaged(it *item, staged *spool, buffer []byte) error {
	defer it.close()
	staged.reset()
	compressed, err := z.compressor(staged)
	if err != nil {
		return err
	}
	checksum := crc32.NewIEEE()
	packed, err := it.copyTo(io.MultiWriter(compressed, checksum), buffer)
	err = errors.Join(err, compressed.Close())
	if err != nil {
		return err
	}
	if staged.size() > packed {
		return z.stream(it, zip.Store)
	}
	it.checkSize(packed)
	header := rawZipHeader(it, z.method)
	header.Flags |= zipFlagDescriptor
	header.CRC32, header.CompressedSize64, header.UncompressedSize64 = checksum.Sum32(), uint64(staged.size()), uint64(packed)

	z.mu.Lock()
	defer z.mu.Unlock()
	entry, err := z.writer.CreateRaw(header)
	if err != nil {
		return err
	}
	return staged.copyTo(entry, buffer)
}

func zipHeader(it *item, method uint16) *zip.FileHeader {
	header := &zip.FileHeader{Name: it.entryName(), Method: method, Modified: it.ModTime()}
	header.SetMode(it.Mode())
	if stat, ok := it.Sys().(*syscall.Stat_t); ok {
		header.Extra = zipextra.NewInfoZIPNewUnix(big.NewInt(int64(stat.Uid)), big.NewInt(int64(stat.Gid))).Encode()
	}
	return header
}

// rawZipHeader also has the fields that CreateHeader fills in and CreateRaw does not.
func rawZipHeader(it *item, method uint16) *zip.FileHeader {
	header := zipHeader(it, method)
	header.CreatorVersion |= zipVersion
	header.ReaderVersion = zipVersion
	if utf8.ValidString(header.Name) {
		header.Flags |= zipFlagUTF8
	}
	header.SetModTime(it.ModTime()) //nolint:staticcheck // CreateRaw writes only the MS-DOS fields, which this sets.
	header.Extra = append(header.Extra, zipextra.NewExtendedTimestamp(it.ModTime()).Encode()...)
	return header
}
