#!/bin/sh
# Builds Karpenter with its kwok provider, and kwok, into the folder $1, with the manifests they need.
set -eu
out=$1
mkdir -p "$out"
cd "$(dirname "$0")"

# Karpenter needs a newer Go than the project does. The go command fetches it.
GOTOOLCHAIN=go$(sed -n 's/^go //p' go.mod)
export GOTOOLCHAIN

go build -o "$out/karpenter" sigs.k8s.io/karpenter/kwok
go build -o "$out/kwok" sigs.k8s.io/kwok/cmd/kwok

join() {
	for file; do
		printf '\n---\n'
		cat "$file"
	done
}
karpenter=$(go list -m -f '{{.Dir}}' sigs.k8s.io/karpenter)
stages=$(go list -m -f '{{.Dir}}' sigs.k8s.io/kwok)/kustomize/stage
join "$karpenter"/pkg/apis/crds/*.yaml "$karpenter"/kwok/apis/crds/*.yaml >"$out/crds.yaml"
join "$stages"/node/fast/node-*.yaml "$stages"/node/heartbeat-with-lease/node-*.yaml "$stages"/pod/fast/pod-*.yaml >"$out/stages.yaml"
