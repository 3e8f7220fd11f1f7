# shellcheck shell=sh
# Runs stages, in the build container and in the helper. POSIX sh; only setsid and sleep are not built in.
#
# It talks through FIFOs that are already open, so a job that deletes them changes nothing:
#   3  work     in:  "SEQ FILE" or "exit"
#   4  output   out: all that stages print
#   5  signals  in:  "stop SEQ SECONDS" or "exit", and news from run_stages
#   6  reports  out: "done SEQ CODE REMARK"

find_shell() {
	for shell in /usr/local/bin/bash /usr/bin/bash /bin/bash /usr/local/bin/sh /usr/bin/sh /bin/sh /busybox/sh sh; do
		[ -x "$shell" ] && break
	done
}

# A stage gets a process group of its own, so that its `kill 0` stays there and a stop reaches its
# children. dash and busybox have no job control without a terminal. It runs in the foreground,
# because `&` would leave it deaf to SIGINT and SIGQUIT.
in_group() {
	if command -v setsid >/dev/null; then
		setsid "$@"
	elif [ "${shell##*/}" = bash ]; then
		# shellcheck disable=SC2016
		"$shell" -c 'set -m; "$@"; exit $?' - "$@"
	else
		"$@"
	fi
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

run_stages() {
	trap : TERM HUP INT
	while :; do
		read -r seq file <&3 || continue
		[ "$seq" = exit ] && return
		count_oom_kills
		before=$kills
		# shellcheck disable=SC2016
		in_group "$shell" -c 'echo "started $1 $$" >&5; exec "$0" "$2" >&4 2>&1 4>&- 5>&-' "$shell" "$seq" "$file" </dev/null 2>/dev/null 3>&- 6>&-
		code=$?
		count_oom_kills
		remark=none
		[ "$kills" = "$before" ] || remark=oom
		echo "ended $seq $code $remark" >&5
	done
}

# Succeeds if any process got the signal. Some, such as GNU timeout, leave the stage's process group,
# but they stay in its session.
signal_stage() {
	signal=$1 missed=1
	{ kill "-$signal" "-$pid" || kill "-$signal" "$pid"; } && missed=0
	for stat in /proc/[0-9]*/stat; do
		read -r fields <"$stat" || continue
		# shellcheck disable=SC2086 # state, parent, group, session
		set -- ${fields##*) }
		[ "$4" = "$pid" ] && [ "$3" != "$pid" ] && [ "$1" != Z ] && kill "-$signal" "${fields%% *}" && missed=0
	done
	return "$missed"
} 2>/dev/null

stop_stage() {
	signal_stage TERM
	ticks=$(($1 * 20))
	while [ "$ticks" -gt 0 ] && signal_stage 0; do
		ticks=$((ticks - 1))
		sleep 0.05 2>/dev/null || { sleep 1; ticks=$((ticks - 19)); }
	done
	signal_stage KILL
}

# The end of a stage passes through here too, so it is reported only once a stop has run its course.
listen() {
	trap : TERM HUP
	running='' doomed='' stopped='' grace=0
	while :; do
		read -r verb seq value remark <&5 || continue
		case $verb in
		started) running=$seq pid=$value ;;
		stop) doomed=$seq grace=$value ;;
		ended)
			running=''
			[ "$seq" != "$stopped" ] || remark=stopped
			echo "done $seq $value $remark" >&6
			;;
		exit) [ -z "$running" ] || signal_stage KILL; echo exit >&3; return ;;
		esac
		if [ -n "$running" ] && [ "$running" = "$doomed" ]; then
			doomed='' stopped=$running
			stop_stage "$grace"
		fi
	done
}

# SIGTERM is outlasted: an evicted job may still finish in its grace period. The main process itself
# only waits, and so reaps every orphan.
serve() {
	trap : TERM HUP INT
	find_shell
	listen &
	(run_stages)
	exit $?
}
