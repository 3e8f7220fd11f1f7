# shellcheck shell=bash
# The helper container's command. Arguments: the shared folder, the private folder, and the log's cap in KiB.
# It waits for a session to bring the driver, and then becomes that.
mkfifo -m 666 "$1/events" "$2/install"
# shellcheck source=/dev/null
read -r session <"$2/install" && source "$2/driver.$session"
echo "cannot install the runner's driver in $2, which may be full or read-only" >/dev/termination-log
exit 1
