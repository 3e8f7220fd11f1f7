# shellcheck shell=sh
# The build container's main process; follows serve.sh. Arguments: the shared folder, and the log's cap in KiB.

# The helper has made the FIFOs, but under gVisor this container does not see them.
[ -p "$1/events" ] || create_files "$1"
# Whoever owns this file is the build's user.
(: >"$1/build-owner") 2>/dev/null
serve "$1" "$2" $$
