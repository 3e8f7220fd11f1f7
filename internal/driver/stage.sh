# shellcheck shell=sh
# Starts and stops the processes of one stage. serve.sh says what the file descriptors are.
#
# A stage inherits the image's environment through this shell. So variables here start with an underscore,
# which keeps them from overwriting the image's. If the image exports SHELLOPTS, bash takes its options from
# that and hands them on, and they include posix when it is started as sh.
set +eu
# shellcheck disable=SC3040
[ -z "$BASH_VERSION" ] || set +o posix

# The shell is looked for anew each time, since a stage may add one or delete one.
find_shell() {
	for _shell in /usr/local/bin/bash /usr/bin/bash /bin/bash /usr/local/bin/sh /usr/bin/sh /bin/sh /busybox/sh; do
		[ -x "$_shell" ] && return
	done
	_shell=$(command -v sh) && return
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
	_launcher=setsid
	if ! command -v setsid >/dev/null; then
		_launcher=
		# shellcheck disable=SC2016
		[ "${_shell##*/}" != bash ] || exec "$_shell" --posix -c \
			'set -m; (echo "started $1 $BASHPID" >&5; set +m +o posix; exec "$0" "$2" 2>&1 5>&-); exit $?' "$_shell" "$1" "$2" 2>/dev/null
	fi
	read -r _pid _ </proc/self/stat
	echo "started $1 $_pid" >&5
	exec $_launcher "$_shell" "$2" 5>&-
}

# Succeeds if any process of the stage got the signal. Some, such as GNU timeout, leave the stage's process
# group, but they stay in its session. Finding those is slow, so signal 0 stops at the first process.
signal_stage() {
	_signal=$1 _missed=1
	{ kill "-$_signal" "-$_pid" || kill "-$_signal" "$_pid"; } && _missed=0
	for _stat in /proc/[0-9]*/stat; do
		[ "$_signal$_missed" != 00 ] || break
		read -r _fields <"$_stat" || continue
		# shellcheck disable=SC2086 # state, parent, group, session
		set -- ${_fields##*) }
		[ "$4" = "$_pid" ] && [ "$3" != "$_pid" ] && [ "$1" != Z ] && kill "-$_signal" "${_fields%% *}" && _missed=0
	done
	return "$_missed"
}

# Sets now, in hundredths of a second. The 1 keeps a leading zero from making the fraction octal.
read_clock() {
	read -r _now _ </proc/uptime
	_now=$((${_now%.*} * 100 + 1${_now#*.}))
}

# Argument: the seconds between SIGTERM and SIGKILL.
stop_stage() {
	read_clock
	_deadline=$((_now + $1 * 100))
	signal_stage TERM
	while [ "$_now" -lt "$_deadline" ] && signal_stage 0; do
		sleep 0.05 || sleep 1
		read_clock
	done
	signal_stage KILL
}
