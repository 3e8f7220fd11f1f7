# shellcheck shell=sh
# The build container's command, in POSIX sh. Arguments: the shared folder, and the log's cap in KiB. It waits for the
# helper to pass the driver on, and then becomes that. So no word of the driver is on a command line, where a job's
# `pkill -f` would match it.
#
# Its lines are joined into one, so that an entrypoint which swallows typed lines takes all of it or none.
set +e;
until [ -e "$1/driver.written" ]; do
	if [ -p "$1/events" ]; then
		# Opening the FIFO waits until the hub has it open too, or for a second if it does not cross. A subshell
		# opens it, because busybox gives that up when a child ends.
		{ sleep 1; true >"$1/events"; } &
		(true <"$1/events");
		[ -e "$1/driver.written" ] || wait $!;
	else
		sleep 0.05 || sleep 1;
	fi;
done 2>/dev/null;
exec sh "$1/driver" "$@"
