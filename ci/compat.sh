#!/usr/bin/env bash
# Lists the changes to the exported Go API that break a program written for a release, and fails if there are any.
# usage: compat.sh APIDIFF [RELEASE]
set -euo pipefail
apidiff=$1 release=${2:-}
cd "$(dirname "$0")/.."

# The first release has no tag.
first_release=c38e5a2

# It exported these names, but no outside program could use them: each needs a value of an internal type.
unusable='^- \./(executors/kubernetes\.(Host|JobLog|\(\*Executor\)\.NewHost)'
unusable+='|executors/kubernetes/podspec\.(ForJob|Target|Layout|Options)'
unusable+='|helpers/secrets\.Resolve|helpers/cache\.\(\*Store\)\.ForJob)[:.]'

last_release() {
  local newest=HEAD
  # A commit that is being released is compared with the release before it, not with itself.
  if git diff --quiet HEAD; then newest=HEAD^; fi
  git describe --tags --abbrev=0 --match 'v[0-9]*' --exclude '*-*' "$newest" 2>/dev/null || echo $first_release
}

# Writes the API of the module in folder $1 to file $2.
write_api() {
  (cd "$1" && "$apidiff" -m -w "$2" "$(go list -m)")
}

release=${release:-$(last_release)}
if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
  echo "This clone has no commit $release. Check the name, or run git fetch --unshallow --tags." >&2
  exit 2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git archive --prefix=source/ "$release" | tar -x -C "$work"
write_api "$work/source" "$work/old"
write_api . "$work/new"
# apidiff names each internal package that it skips, and succeeds whatever it finds.
if ! changes=$("$apidiff" -m -incompatible "$work/old" "$work/new" 2>"$work/log"); then
  cat "$work/log" >&2
  exit 2
fi
if [[ $release == "$first_release"* ]]; then
  changes=$(sed -E "\#$unusable#d" <<<"$changes")
fi

if [[ -n $changes ]]; then
  printf 'These changes break the Go API of %s:\n%s\n' "$release" "$changes" >&2
  exit 1
fi
echo "The Go API of $release still works."
