.DEFAULT_GOAL := help

# The binary is static, and one setting lets the targets share the build cache. Only the race detector needs cgo.
export CGO_ENABLED := 0

MODULE := github.com/gitlabrunner/gitlab-runner
VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo development)
REVISION ?= $(shell git rev-parse --short=8 HEAD 2>/dev/null || echo HEAD)
BRANCH ?= $(shell git rev-parse --abbrev-ref HEAD 2>/dev/null || echo HEAD)
BUILT ?= $(shell git log -1 --format=%cI 2>/dev/null || echo unknown)
STAMP = $(addprefix -X $(MODULE)/internal/version.,Version=$(VERSION) Revision=$(REVISION) Branch=$(BRANCH) Built=$(BUILT))

UNIT_PACKAGES = $$(go list ./... | grep -v /ci/e2e)
SCRIPTS = .ci/run $$(find . -name '*.sh' -not -path './.git/*')

# tool gives the path of a program, which is fetched into the cache folder if this machine lacks it.
tool = $$(go run ./ci/cmd/tool $(1))

# The cluster needs root. Those who use it call sudo but never prompt, so the password is asked for here.
ASK_FOR_ROOT = @[ "$$(id -u)" = 0 ] || [ ! -t 0 ] || ! command -v sudo >/dev/null || \
	sudo -p "The test cluster needs root. Password for %u: " true || true

# RUNNER and HELPER put other binaries under test.
UNDER_TEST = $(if $(RUNNER),E2E_RUNNER=$(abspath $(RUNNER))) $(if $(HELPER),E2E_HELPER=$(abspath $(HELPER)))

# The tests run under the race detector where there is a C compiler. RACE=0 turns it off.
HAS_CC = $(shell $$(go env CC) -E -include stdlib.h -x c /dev/null >/dev/null 2>&1 && echo yes)
RACE = $(if $(HAS_CC),1,0)
GO_TEST = $(if $(filter 1,$(RACE)),CGO_ENABLED=1 go test -race,go test)

##@ Start here

.PHONY: help
help: ## Show this list
	@awk -F ':.*## ' '/^##@/ {print "\n" substr($$0, 5)} /^[a-z0-9-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build ./gitlab-runner
	go build -ldflags '-s -w $(STAMP)' -o gitlab-runner .

.PHONY: demo
demo: out/demo ## Run a job in a real pod on a throw-away cluster
	$(ASK_FOR_ROOT)
	@$(UNDER_TEST) exec out/demo

.PHONY: test
test: ## Run the unit tests, then the end-to-end tests on a throw-away cluster
	@$(MAKE) --no-print-directory --keep-going --jobs=1 unit e2e

##@ Develop

.PHONY: check-cc
check-cc:
	@if [ "$(origin RACE)" = file ] && [ -z "$(HAS_CC)" ]; then \
		echo "LEFT OUT: the race detector, because it needs a C compiler and the C library's headers"; \
		[ "$$CI" != true ]; \
	fi

.PHONY: unit
unit: check-cc ## Run the unit tests; RACE=0 leaves out the race detector
	@echo "==> Running the unit tests; compiling them for the first time takes a few minutes"
	@busybox=$(call tool,busybox); PATH="$$PATH$${busybox:+:$${busybox%/*}}" $(GO_TEST) $(UNIT_PACKAGES)
	@# The simulation scales itself down under the race detector, so it runs once more at its full size.
	@go test ./internal/kube/sim

.PHONY: e2e
e2e: check-cc ## Run the end-to-end tests; RUN=regexp picks some, RACE=0 leaves out the race detector
	$(ASK_FOR_ROOT)
	@echo "==> Running the end-to-end tests"
	@$(UNDER_TEST) E2E_RACE=$(RACE) go test -count=1 -v -timeout 60m -parallel 8 -run '$(RUN)' ./ci/e2e

.PHONY: lint
lint: ## Run golangci-lint, go vet, shellcheck and actionlint
	$(call tool,golangci-lint) run ./...
	go vet -tags karpenter ./...
	$(call tool,shellcheck) $(SCRIPTS)
	$(call tool,actionlint) -shellcheck "$(call tool,shellcheck)" .github/workflows/*.yml

# Set here, so that a variable of this common name in the environment is not taken for a commit.
RELEASE =

.PHONY: compat
compat: ## Check that the Go API of the last release, or of RELEASE=tag, still works
	@apidiff=$(call tool,apidiff) && ci/compat.sh "$$apidiff" '$(RELEASE)'

.PHONY: fmt
fmt: ## Format the code
	$(call tool,golangci-lint) fmt ./...

.PHONY: generate
generate: ## Rewrite the generated files
	go generate ./...

.PHONY: deflake
deflake: ## Repeat the unit tests, shuffled and under the race detector; PACKAGES=..., ROUNDS=10
	CGO_ENABLED=1 go test -race -shuffle=on -failfast -count=$(or $(ROUNDS),10) $(or $(PACKAGES),$(UNIT_PACKAGES))

.PHONY: fuzz
fuzz: ## Run each fuzz test for FUZZTIME=30s
	@grep -r --include='*_test.go' -Eo '^func Fuzz\w+' . | while IFS=' :' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(or $(FUZZTIME),30s) "$${file%/*}" || exit; \
	done

.PHONY: clean
clean: ## Remove what was built here
	rm -rf gitlab-runner dist out

##@ Ship

ARCHES ?= amd64 arm64
# Set here, so that variables of these common names in the environment push nothing.
IMAGE =
CHART_REGISTRY =
BINARIES = $(ARCHES:%=out/gitlab-runner-linux-%)

.PHONY: dist
dist: $(BINARIES) ## Write static binaries, .deb packages and checksums to dist/; ARCHES="amd64 arm64"
	mkdir -p dist && rm -f dist/gitlab-runner* && cp $(BINARIES) dist
	go run ./ci/cmd/credits >dist/LICENSES.txt
	for arch in $(ARCHES); do \
		deploy/debian/build.sh dist/gitlab-runner-linux-$$arch $$arch '$(VERSION)' dist/LICENSES.txt dist || exit; \
	done
	cd dist && sha256sum gitlab-runner* LICENSES.txt >SHA256SUMS

.PHONY: image
image: $(BINARIES) ## Build the OCI image in dist/image; IMAGE=registry/name:tag pushes it too
	rm -rf dist/image
	go run ./ci/cmd/image -version '$(VERSION)' -revision '$(REVISION)' -sources '$(APT_SOURCES)' -push '$(IMAGE)' $(BINARIES)

# Helm takes only semantic versions, so a build that no version tag describes keeps the one in Chart.yaml.
CHART_VERSION = $(shell echo '$(VERSION)' | sed -En 's/^v?([0-9]+\.[0-9]+\.[0-9]+)/\1/p')

.PHONY: chart
chart: ## Package the Helm chart in dist/chart; CHART_REGISTRY=oci://registry/path pushes it too
	rm -rf dist/chart
	$(call tool,helm) package deploy/chart --destination dist/chart --version '$(CHART_VERSION)' --app-version '$(VERSION)'
	$(if $(CHART_REGISTRY),$(call tool,helm) push dist/chart/*.tgz '$(CHART_REGISTRY)')

.PHONY: $(BINARIES)
$(BINARIES): out/gitlab-runner-linux-%:
	@echo "==> Compiling for $*; the first time takes a few minutes"
	GOOS=linux GOARCH=$* go build -ldflags '-s -w $(STAMP)' -o $@ .

##@ Measure (not part of CI)

.PHONY: bench
bench: out/bench ## Measure the runner, or RUNNER=path, beside a bare pod; ARGS=-h lists the options
	$(ASK_FOR_ROOT)
	@$(UNDER_TEST) exec out/bench $(ARGS)

.PHONY: soak
soak: out/soak ## Run JOBS=200 jobs under overlapping faults; SEED=n repeats a run's choices, ARGS=-h lists the options
	$(ASK_FOR_ROOT)
	@$(UNDER_TEST) exec out/soak $(if $(JOBS),-jobs $(JOBS)) $(if $(SEED),-seed $(SEED)) $(ARGS)

.PHONY: bench-transfers
bench-transfers: build out/transferbench ## Measure artifacts and caches beside zip and tar; ARGS=-h lists the options
	@exec out/transferbench $(if $(HELPER),-helper $(HELPER)) $(ARGS)

.PHONY: test-emulators
test-emulators: ## Test the cache against Azurite (needs npm) and fake-gcs-server, and secrets against Moto
	STORAGE_EMULATORS=1 go test -count=1 -v -timeout 30m ./ci/storage

# These are built and then run, because `go run` does not pass a SIGTERM on.
.PHONY: out/demo out/bench out/soak out/transferbench
out/demo out/bench out/soak out/transferbench:
	@echo "==> Compiling $(@F); the first time takes a few minutes"
	@go build -o $@ ./ci/cmd/$(@F)

.PHONY: karpenter
karpenter: out/karpenter ## Run the pool and the running annotations under real Karpenter
	$(ASK_FOR_ROOT)
	@$(UNDER_TEST) go test -count=1 -v -timeout 30m -tags karpenter ./ci/karpenter

.PHONY: out/karpenter
out/karpenter:
	@echo "==> Compiling Karpenter and kwok; the first time takes several minutes"
	@ci/karpenter/tools/build.sh $(abspath $@)
