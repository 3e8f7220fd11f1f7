package archive

import (
	"archive/tar"
	"context"
	"io"

	"github.com/klauspost/compress/zstd"
)

func writeTarZstd(ctx context.Context, w io.Writer, from *source, level Level) error {
	stream, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstdLevel(level)))
	if err != nil {
		return err
	}
	writer, buffer := tar.NewWriter(stream), make([]byte, bufferSize)
	err = from.each(ctx, func(it *item) error {
		defer it.close()
		return writeTarEntry(writer, it, buffer)
	})
	if err == nil {
		err = writer.Close()
	}
	if err != nil {
		stream.Reset(io.Discard) // This waits for the encoder's goroutines, which write to w.
		return err
	}
	return stream.Close()
}

func writeTarEntry(writer *tar.Writer, it *item, buffer []byte) error {
	header, err := tar.FileInfoHeader(it.FileInfo, it.target)
	if err != nil {
		return err
	}
	header.Name = it.entryName()
	if err := writer.WriteHeader(header); err != nil || it.file == nil {
		return err
	}
	packed, err := it.copyTo(writer, buffer)
	if err != nil {
		return err
	}
	it.checkSize(packed)

	// The header has promised a size, so zeros make up for a file that has shrunk since.
	for missing := header.Size - packed; missing > 0; missing -= int64(len(buffer)) {
		clear(buffer)
		if _, err := writer.Write(buffer[:min(missing, int64(len(buffer)))]); err != nil {
			return err
		}
	}
	return nil
}
