# shellcheck shell=sh
# The build container's main process; follows serve.sh. Argument: the shared folder.

# Whichever container starts first makes the FIFOs. An image without mkfifo waits for the helper.
(umask 0 && cd "$1" && mkfifo work output signals reports) 2>/dev/null
until [ -p "$1/work" ] && [ -p "$1/output" ] && [ -p "$1/signals" ] && [ -p "$1/reports" ]; do
	sleep 0.05 2>/dev/null || sleep 1
done
exec 3<>"$1/work" 4<>"$1/output" 5<>"$1/signals" 6<>"$1/reports"
# Whoever owns this file is the build's user.
(: >"$1/build-owner") 2>/dev/null
echo ready >&6
serve
