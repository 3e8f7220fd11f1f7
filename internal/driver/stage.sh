# shellcheck shell=sh
# Starts and stops the processes of one stage. serve.sh says what the file descriptors are.

# The shell is looked for anew each time, since a stage may add one or delete one.
find_shell() {
	for shell in /usr/local/bin/bash /usr/bin/bash /bin/bash /usr/local/bin/sh /usr/bin/sh /bin/sh /busybox/sh; do
		[ -x "$shell" ] && return
	done
	shell=$(command -v sh) && return
	echo "No shell is left to run this stage. An earlier one has removed bash and sh from the container."
	return 127
}

# Replaces this subshell with the stage. Arguments: its number and its script.
#
# The pipe is opened anew, so that flags such as O_NONBLOCK stay with this stage. The stage gets a process
# group of its own, so that its `kill 0` stays there and a stop reaches its children. Without setsid that
# takes bash, because dash and busybox have no job control without a terminal. With --posix, that bash
# does not read BASH_ENV.
exec_stage() {
	exec </dev/null 2>&4 3>&- 6>&- 7>&- 8>&-
	exec >/proc/self/fd/4 2>&1 4>&-
	cd "$PWD" 2>/dev/null || cd / || exit
	hash -r
	find_shell || exit
	launcher=setsid
	if ! command -v setsid >/dev/null; then
		launcher=
		# shellcheck disable=SC2016
		[ "${shell##*/}" != bash ] || exec "$shell" --posix -c \
			'set -m; (echo "started $1 $BASHPID" >&5; exec "$0" "$2" 2>&1 5>&-); exit $?' "$shell" "$1" "$2" 2>/dev/null
	fi
	read -r pid _ </proc/self/stat
	echo "started $1 $pid" >&5
	exec $launcher "$shell" "$2" 5>&-
}

# Under cgroup v1 an OOM kill takes one process and leaves the container running: only this tells.
count_oom_kills() {
	kills=0
	for events in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
		[ -r "$events" ] || continue
		while read -r key count; do
			[ "$key" = oom_kill ] && kills=$count
		done <"$events"
	done
}

# Succeeds if any process of the stage got the signal. Some, such as GNU timeout, leave the stage's process
# group, but they stay in its session. Finding those is slow, so signal 0 stops at the first process.
signal_stage() {
	signal=$1 missed=1
	{ kill "-$signal" "-$pid" || kill "-$signal" "$pid"; } && missed=0
	for stat in /proc/[0-9]*/stat; do
		[ "$signal$missed" != 00 ] || break
		read -r fields <"$stat" || continue
		# shellcheck disable=SC2086 # state, parent, group, session
		set -- ${fields##*) }
		[ "$4" = "$pid" ] && [ "$3" != "$pid" ] && [ "$1" != Z ] && kill "-$signal" "${fields%% *}" && missed=0
	done
	return "$missed"
}

# Sets now, in hundredths of a second. The 1 keeps a leading zero from making the fraction octal.
read_clock() {
	read -r now _ </proc/uptime
	now=$((${now%.*} * 100 + 1${now#*.}))
}

# Argument: the seconds between SIGTERM and SIGKILL.
stop_stage() {
	read_clock
	deadline=$((now + $1 * 100))
	signal_stage TERM
	while [ "$now" -lt "$deadline" ] && signal_stage 0; do
		sleep 0.05 || sleep 1
		read_clock
	done
	signal_stage KILL
}
