# shellcheck shell=sh
# The build container's main process; follows serve.sh. Arguments: the shared folder, and the log's cap in KiB.

[ -p "$1/events" ] || create_files "$1"
# An image without mkfifo waits for the helper to make the FIFOs.
until [ -p "$1/queue" ] && [ -p "$1/pipe" ] && [ -p "$1/events" ]; do
	sleep 0.05 || sleep 1
done 2>/dev/null
# Whoever owns this file is the build's user.
(: >"$1/build-owner") 2>/dev/null
serve "$1" "$2" $$
