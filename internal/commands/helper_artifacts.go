package commands

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gitlabrunner/gitlab-runner/helpers/artifacts"
)

func newArtifactsUploaderCommand() *cobra.Command {
	var u artifacts.Upload
	cmd := &cobra.Command{
		Use:     "artifacts-uploader",
		Short:   "Pack files of the current directory and send them to GitLab as a job's artifacts",
		Example: "  gitlab-runner artifacts-uploader --path dist/ --exclude '**/*.map' --expire-in '1 week'",
		Args:    cobra.NoArgs,
		PreRun:  saveMemory,
		RunE:    func(cmd *cobra.Command, _ []string) error { return u.Run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	artifactsJobFlags(flags, &u.Job)
	selectionFlags(flags, &u.Paths, &u.Exclude, &u.Untracked, &u.Verbose)
	compressionFlag(flags, &u.CompressionLevel, "ARTIFACT_COMPRESSION_LEVEL")
	retryFlags(flags, &u.Retries, &u.Wait)
	meterFlag(flags, &u.MeterEvery)
	provenanceFlags(flags, &u.Provenance)
	flags.StringVar(&u.Name, "name", "artifacts", "Name of the archive, without an extension.")
	flags.StringVar(&u.ExpireIn, "expire-in", "", "How long GitLab keeps the artifacts.")
	flags.StringVar(&u.Format, "artifact-format", "", "One of zip, gzip, raw, zipzstd or tarzstd (default zip).")
	flags.StringVar(&u.Type, "artifact-type", "", "Either archive or a kind of report such as junit (default archive).")
	flags.DurationVar(&u.Timeout, "timeout", artifacts.DefaultTimeout, "Time limit of one try.")
	flags.DurationVar(&u.HeaderTimeout, "response-header-timeout", artifacts.DefaultHeaderTimeout, "How long GitLab may take to answer.")
	flags.BoolVar(&u.DebugTrace, "ci-debug-trace", jobSwitch("CI_DEBUG_TRACE"), "Say which server refused an upload. [$CI_DEBUG_TRACE]")
	return cmd
}

func newArtifactsDownloaderCommand() *cobra.Command {
	var d artifacts.Download
	cmd := &cobra.Command{
		Use:     "artifacts-downloader",
		Short:   "Fetch an earlier job's artifacts and unpack them over the current directory",
		Example: "  gitlab-runner artifacts-downloader --id 812",
		Args:    cobra.NoArgs,
		PreRun:  saveMemory,
		RunE:    func(cmd *cobra.Command, _ []string) error { return d.Run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	artifactsJobFlags(flags, &d.Job)
	retryFlags(flags, &d.Retries, &d.Wait)
	limitFlags(flags, &d.MaxBytes, &d.MaxEntries)
	meterFlag(flags, &d.MeterEvery)
	flags.BoolVar(&d.Direct, "direct-download", jobSwitch("FF_USE_DIRECT_DOWNLOAD"), "First try GitLab's object store. [$FF_USE_DIRECT_DOWNLOAD]")
	flags.StringVar(&d.StagingDir, "archiver-staging-dir", "", "Folder that holds the archive until it is unpacked.")
	bindEnv(flags, "archiver-staging-dir", "ARCHIVER_STAGING_DIR")
	return cmd
}

func artifactsJobFlags(flags *pflag.FlagSet, job *artifacts.Job) {
	flags.StringVar(&job.URL, "url", "", "Address of GitLab.")
	flags.StringVar(&job.Token, "token", "", "Token of the job.")
	flags.Int64Var(&job.ID, "id", 0, "ID of the job whose artifacts these are.")
	flags.StringVar(&job.CAFile, "tls-ca-file", "", "Certificate authorities to trust besides the system's.")
	flags.StringVar(&job.CertFile, "tls-cert-file", "", "Client certificate.")
	flags.StringVar(&job.KeyFile, "tls-key-file", "", "Key of the client certificate.")
	bindEnv(flags, "url", "CI_SERVER_URL")
	bindEnv(flags, "token", "CI_JOB_TOKEN")
	bindEnv(flags, "id", "CI_JOB_ID")
	bindEnv(flags, "tls-ca-file", "CI_SERVER_TLS_CA_FILE")
	bindEnv(flags, "tls-cert-file", "CI_SERVER_TLS_CERT_FILE")
	bindEnv(flags, "tls-key-file", "CI_SERVER_TLS_KEY_FILE")
}

func provenanceFlags(flags *pflag.FlagSet, p *artifacts.Provenance) {
	flags.BoolVar(&p.Generate, "generate-artifacts-metadata", false, "Add a SLSA provenance statement to the archive.")
	flags.StringVar(&p.SchemaVersion, "schema-version", "", "For the statement: its SLSA version, v1.")
	flags.Int64Var(&p.RunnerID, "runner-id", 0, "For the statement: the runner's ID.")
	flags.StringVar(&p.RunnerName, "runner-name", "", "For the statement: the runner's name.")
	flags.StringVar(&p.ExecutorName, "executor-name", "", "For the statement: the executor.")
	flags.StringVar(&p.JobName, "job-name", "", "For the statement: the job's name.")
	flags.StringVar(&p.RepoURL, "repo-url", "", "For the statement: the repository.")
	flags.StringVar(&p.RepoDigest, "repo-digest", "", "For the statement: the commit.")
	flags.StringArrayVar(&p.Parameters, "metadata-parameter", nil, "For the statement: the name of a variable of the job (repeatable).")
	flags.StringVar(&p.StartedAt, "started-at", "", "For the statement: when the job began, in RFC 3339.")
	flags.StringVar(&p.EndedAt, "ended-at", "", "For the statement: when the job ended, in RFC 3339.")
}
