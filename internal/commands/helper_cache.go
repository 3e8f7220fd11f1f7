package commands

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/helpers/cacheclient"
)

func newCacheArchiverCommand() *cobra.Command {
	var c cacheclient.Save
	cmd := &cobra.Command{
		Use:     "cache-archiver",
		Short:   "Pack files of the current directory as a cache, and upload it",
		Example: "  gitlab-runner cache-archiver --file /cache/group/project/deps/cache.zip --path vendor/",
		Args:    cobra.NoArgs,
		PreRun:  saveMemory,
		RunE:    func(cmd *cobra.Command, _ []string) error { return c.Run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	cacheTransferFlags(flags, &c.Transfer)
	selectionFlags(flags, &c.Paths, &c.Exclude, &c.Untracked, &c.Verbose)
	compressionFlag(flags, &c.CompressionLevel, "CACHE_COMPRESSION_LEVEL")
	flags.StringVar(&c.Remote.HeadURL, "check-url", "", "Presigned HEAD URL, to see whether an unchanged cache is in the store.")
	flags.StringVar(&c.AlternateFile, "alternate-file", "", "Local archive to take over if --file is missing.")
	flags.StringArrayVar(&c.Headers, "header", nil, `"Name: value" that --url was signed with (repeatable).`)
	flags.StringVar(&c.Metadata, "metadata", "", "JSON object to store with the archive.")
	flags.StringVar(&c.Format, "compression-format", "", "One of zip, zipzstd or tarzstd (default zip).")
	flags.Int64Var(&c.MaxSize, "max-uploaded-archive-size", 0, "Bytes above which the archive stays local.")
	bindEnv(flags, "metadata", "CACHE_METADATA")
	bindEnv(flags, "compression-format", "CACHE_COMPRESSION_FORMAT")
	bindEnv(flags, "max-uploaded-archive-size", "CACHE_MAX_UPLOADED_ARCHIVE_SIZE")
	return cmd
}

func newCacheExtractorCommand() *cobra.Command {
	var c cacheclient.Restore
	cmd := &cobra.Command{
		Use:     "cache-extractor",
		Short:   "Fetch a cache and unpack it over the current directory; exit with 1 if there is none",
		Example: "  gitlab-runner cache-extractor --file /cache/group/project/deps/cache.zip",
		Args:    cobra.NoArgs,
		PreRun:  saveMemory,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := c.Run(cmd.Context(), cmd.OutOrStdout())
			if errors.Is(err, cacheclient.ErrMiss) {
				return exitError(1)
			}
			return err
		},
	}
	flags := cmd.Flags()
	cacheTransferFlags(flags, &c.Transfer)
	limitFlags(flags, &c.MaxBytes, &c.MaxEntries)
	flags.StringVar(&c.Remote.HeadURL, "head-url", "", "Presigned HEAD URL that goes with --url.")
	flags.StringVar(&c.Alternate.URL, "alternate-url", "", "Presigned URL of an object to use instead if it is newer.")
	flags.StringVar(&c.Alternate.HeadURL, "alternate-head-url", "", "Presigned HEAD URL that goes with --alternate-url.")
	flags.StringVar(&c.Alternate.GoCloudURL, "alternate-gocloud-url", "", "s3:// or azblob:// URL of an object to use instead if it is newer.")
	return cmd
}

func cacheTransferFlags(flags *pflag.FlagSet, t *cacheclient.Transfer) {
	t.Parallel = jobSwitch(featureflags.UseParallelCacheTransfer)
	retryFlags(flags, &t.Retries, &t.Wait)
	meterFlag(flags, &t.MeterEvery)
	flags.StringVar(&t.File, "file", "", "The local archive.")
	flags.StringVar(&t.Remote.URL, "url", "", "Presigned URL of the object.")
	flags.StringVar(&t.Remote.GoCloudURL, "gocloud-url", "", "s3:// or azblob:// URL of the object, with credentials in the environment.")
	flags.StringVar(&t.EnvFile, "env-file", "", "File of KEY=value lines that add to the environment.")
	flags.BoolVar(&t.RedactURL, "redact-url", false, "Keep the store's address out of the log.")
	flags.IntVar(&t.TimeoutMinutes, "timeout", cacheclient.DefaultTimeoutMinutes, "Time limit of one request, in minutes.")
	flags.IntVar(&t.BufferSize, "transfer-buffer-size", cacheclient.DefaultBufferSize, "Bytes that a download reads at once.")
	flags.Int64Var(&t.ChunkSize, "chunk-size", cacheclient.DefaultChunkSize, "Bytes in each part of a large transfer.")
	flags.IntVar(&t.Concurrency, "concurrency", cacheclient.DefaultConcurrency, "Parts moved at once under FF_USE_PARALLEL_CACHE_TRANSFER.")
	bindEnv(flags, "transfer-buffer-size", "CACHE_TRANSFER_BUFFER_SIZE")
	bindEnv(flags, "chunk-size", "CACHE_CHUNK_SIZE")
	bindEnv(flags, "concurrency", "CACHE_CONCURRENCY")
}
