# Publishes a release when a version tag is pushed. See docs/contributing.md#releases.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+", "v[0-9]+.[0-9]+.[0-9]+-*"]

# Each job asks for what it needs.
permissions: {}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0 # make compat and the upgrade test need earlier commits.
          persist-credentials: false
      - uses: actions/setup-go@4a3601121dd01d1626a1e23e37211e3254c1c06c # v6.4.0
        with:
          go-version-file: go.mod
          cache: false
      - run: make compat
      - name: Run the tests and the linters
        run: sudo env "PATH=$PATH" .ci/run

  publish:
    needs: test
    runs-on: ubuntu-24.04
    # The image is made of this system's packages, and Debian's sources have both architectures.
    container: buildpack-deps:bookworm
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      # One login then serves the image and the chart.
      DOCKER_CONFIG: /tmp/registry
      HELM_REGISTRY_CONFIG: /tmp/registry/config.json
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-go@4a3601121dd01d1626a1e23e37211e3254c1c06c # v6.4.0
        with:
          go-version-file: go.mod
          cache: false
      - name: Build everything before anything is pushed
        run: |
          # The container's user does not own the checkout.
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          make dist image chart VERSION="$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: dist
          path: |
            dist/gitlab-runner*
            dist/LICENSES.txt
            dist/SHA256SUMS
          if-no-files-found: error
          overwrite: true
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          helm=$(go run ./ci/cmd/tool helm)
          "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push the image and the chart
        run: |
          # A registry takes only lower-case names.
          make image chart VERSION="$GITHUB_REF_NAME" \
            IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME" \
            CHART_REGISTRY="oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"

  # This job alone may write to the repository, and it runs none of the repository's code.
  release:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: dist
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$PRERELEASE" dist/*
