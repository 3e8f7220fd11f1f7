# shellcheck shell=sh
# Runs the stages of one container, build or helper; follows stage.sh and usage.sh. It is POSIX sh.
#
# Only regular files carry data to and from the hub in helper.sh, because under gVisor and Kata each container
# has its own copy of a FIFO. All files are held open, so a job that deletes them changes nothing.
#   7  work     file in:  "run SEQ NONCE", "stop SEQ SECONDS" or "exit"
#   8  output   file out: all that stages print, and the marker that ends each
#   6  reports  file out: "ready", "full" or "done SEQ CODE REASON"
#   3  queue    FIFO from listen to run_stages
#   4  pipe     FIFO from the stages to collect
#   5  events   FIFO to listen
# The lines of work and reports stay within a file's first block. So they are never read half-written,
# and they still fit when the disk is full.

# Makes what the folder lacks: mkfifo goes on after a FIFO that exists.
create_files() (
	umask 0
	cd "$1" || exit
	shift
	: >>work && : >>output && : >>reports && : >>usage && exec mkfifo queue pipe events "$@"
) 2>/dev/null

# Copies the pipe into the output file. Stages cannot be given that file, since their `>/dev/stderr`
# would truncate it. At the cap, or on a full disk, the copy fails and later output is thrown away.
# Argument: the cap in KiB.
collect() {
	trap '' TERM HUP XFSZ
	until (ulimit -f $(($1 * 2)) && copy_input) >&8; do
		[ $? = 137 ] && continue
		echo full >&6
		until (copy_input); do :; done >/dev/null
		return
	done
} 2>/dev/null

copy_input() {
	! command -v cat >/dev/null || exec cat
	while IFS= read -r _line; do printf '%s\n' "$_line" || return; done
}

# Has listen poll the work file, until the hub's bell shows that FIFOs do cross between the containers.
tick() {
	trap '' TERM HUP
	while echo tick >&5; do sleep 0.25 || sleep 1; done
}

# The end of a stage passes through here too, so it is reported only once a stop has run its course.
listen() {
	trap : TERM HUP PIPE
	_ticker=''
	[ -n "$_hub" ] || { tick & _ticker=$!; }
	_running='' _doomed='' _stopped=''
	while :; do
		read -r _event _seq _value _reason _nonce <&5 || continue
		case $_event in
		bell) [ -z "$_ticker" ] || kill -KILL "$_ticker"; _ticker='' ;;
		started) _running=$_seq _pid=$_value; begin_sampling ;;
		ended) [ -z "$_running" ] || sample_usage now; _running=''; end_stage ;;
		esac
		[ -z "$_running" ] || sample_usage
		while read -r _verb _seq _value <&7; do
			case $_verb in
			run) echo "run $_seq $_value" >&3 ;;
			stop) _doomed=$_seq _grace=$_value ;;
			exit) [ -z "$_running" ] || signal_stage KILL; echo exit >&3; return ;;
			esac
		done
		if [ -n "$_running" ] && [ "$_running" = "$_doomed" ]; then
			_doomed='' _stopped=$_running
			stop_stage "$_grace"
		fi
	done
}

# A marker follows its stage's output through the same pipe, so it cannot overtake any.
end_stage() {
	[ "$_seq" != "$_stopped" ] || _reason=stopped
	[ "$_reason" != none ] || [ -e "$_folder/work" ] || _reason=wiped
	printf '\036%s %s %s %s;\n' "$_nonce" "$_seq" "$_value" "$_reason" >&4 || echo broken >&3
	echo "done $_seq $_value $_reason" >&6
	wake_hub
}

# The hub finds a report without this too, but later.
wake_hub() { echo ' ' 1<>"${_hub:-$_folder/news}"; } 2>/dev/null

# Fails if the job has killed a part of the driver that cannot be started again. A stage runs in the
# foreground, because `&` would leave it deaf to SIGINT and SIGQUIT.
run_stages() {
	trap : TERM HUP INT
	find_cgroup
	listen &
	_listener=$!
	while :; do
		read -r _verb _seq _nonce <&3 || continue
		[ "$_verb" = run ] || { [ "$_verb" = exit ]; return; }
		count_oom_kills
		# shellcheck disable=SC2154 # usage.sh sets it.
		_before=$_kills
		(exec_stage "$_seq" "$_folder/$_seq.sh")
		_code=$?
		count_oom_kills
		_reason=none
		[ "$_kills" = "$_before" ] || _reason=oom
		kill -0 "$_vital" || return
		kill -0 "$_listener" || { listen & _listener=$!; }
		echo "ended $_seq $_code $_reason $_nonce" >&5
	done
}

# Arguments: the folder, the cap of its output in KiB, a process without which it cannot go on, and the
# hub's FIFO if the hub is in this container.
#
# SIGTERM is outlasted: an evicted job may still finish in its grace period. The main process itself
# only waits, and so reaps every orphan. As process 1 it also outlives a job's SIGKILL, and can say so.
serve() {
	_folder=$1 _vital=$3 _hub=$4
	trap : TERM HUP INT
	exec 3<>"$_folder/queue" 5<>"$_folder/events" 6>>"$_folder/reports" 7<"$_folder/work" 8>>"$_folder/output" || exit
	# In this order no open waits for the other end. Busybox gives such a wait up when an inherited child ends.
	# shellcheck disable=SC2094,SC2261
	exec 9<>"$_folder/pipe" 4>"$_folder/pipe" 9<"$_folder/pipe"
	(exec <&9 4>&- 9<&- && collect "$2") &
	exec 9<&-
	echo ready >&6
	wake_hub
	(run_stages) 2>/dev/null && exit
	set -- "The runner's own shells in this container were killed, as by kill -9 or pkill -9 in the job, so it cannot go on."
	printf '\n%s\n' "$1" >&8
	[ ! -w /dev/termination-log ] || echo "$1" >/dev/termination-log
	exit 1
}
