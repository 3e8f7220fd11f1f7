package commands

import (
	"os"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// What several of the helper's commands share. The flags' names are the official helper's, so that
// one script drives either.

func selectionFlags(flags *pflag.FlagSet, paths, exclude *[]string, untracked, verbose *bool) {
	flags.StringArrayVar(paths, "path", nil, "File, directory or glob to pack (repeatable).")
	flags.StringArrayVar(exclude, "exclude", nil, "Glob of files to leave out (repeatable).")
	flags.BoolVar(untracked, "untracked", false, "Also pack every file that Git does not track.")
	flags.BoolVar(verbose, "verbose", false, "Name each file that is packed.")
}

func retryFlags(flags *pflag.FlagSet, retries *int, wait *time.Duration) {
	flags.IntVar(retries, "retry", 2, "How often a failed transfer is repeated.")
	flags.DurationVar(wait, "retry-time", time.Second, "Wait before the first repeat; it then doubles.")
}

func meterFlag(flags *pflag.FlagSet, every *time.Duration) {
	flags.DurationVar(every, "transfer-meter-frequency", 0, "Show the transfer's rate this often.")
	bindEnv(flags, "transfer-meter-frequency", "TRANSFER_METER_FREQUENCY")
}

func compressionFlag(flags *pflag.FlagSet, level *string, variable string) {
	flags.StringVar(level, "compression-level", "", "One of fastest, fast, default, slow or slowest.")
	bindEnv(flags, "compression-level", variable)
}

func limitFlags(flags *pflag.FlagSet, bytes, entries *int64) {
	flags.Int64Var(bytes, "max-unpacked-size", 0, "Most bytes that an archive may unpack to (default 100 GiB).")
	flags.Int64Var(entries, "max-entries", 0, "Most entries that an archive may have (default 2000000).")
	bindEnv(flags, "max-unpacked-size", "ARCHIVE_MAX_UNPACKED_SIZE")
	bindEnv(flags, "max-entries", "ARCHIVE_MAX_ENTRIES")
}

// saveMemory collects garbage sooner than Go would. A helper container's memory limit is often tight,
// and most of the heap is the list of files, which is there to stay.
func saveMemory(*cobra.Command, []string) { debug.SetGCPercent(40) }

// jobSwitch reads a job's variable as the runner does: whatever is not true is false.
func jobSwitch(variable string) bool {
	on, _ := strconv.ParseBool(os.Getenv(variable))
	return on
}
