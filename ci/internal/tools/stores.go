package tools

// The servers that caches and secrets are tested against.
var (
	MinIO   = Program{Name: "minio", Conda: "minio-server"}
	Vault   = Program{Name: "vault", Conda: "vault"}
	FakeGCS = Program{Name: "fake-gcs-server", Go: "github.com/fsouza/fake-gcs-server@v1.56.1"}
	Moto    = Program{Name: "moto_server", Conda: "moto"}
)

// The archivers that the helper is measured beside, and what measures them.
var (
	Time  = Program{Name: "time", Debian: "time"}
	Zip   = Program{Name: "zip", Debian: "zip"}
	Unzip = Program{Name: "unzip", Debian: "unzip"}
	Zstd  = Program{Name: "zstd", Debian: "zstd"}
)
