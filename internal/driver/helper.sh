# shellcheck shell=bash
# The helper container's main process. Arguments: those of boot_helper.sh, the text of serve.sh and what that
# follows, and the text of build.sh.
#
# Beside its own stages it runs the hub. That takes commands from sessions, hands the stages to the two
# containers, and joins their output into the log. Only the container that has the current stage is
# copied, so that nothing can get between the two halves of a marker.
shared=$1 private=$2 cap=$3
eval "$4"

# The hub's arrays have an element for each container.
helper=0 build=1
# Each look at the files costs CPU, and a node may hold a hundred hubs. So the hub naps, for up to so many
# milliseconds, and is woken for all that cannot wait.
longest_nap=500

open_container() {
	local fd
	exec {fd}>>"$2/work" && work[$1]=$fd
	exec {fd}<>"$2/events" && events[$1]=$fd
	exec {fd}<"$2/output" && output[$1]=$fd
	exec {fd}<"$2/reports" && reports[$1]=$fd
	order "$1" ''
}

order() {
	echo "$2" >&"${work[$1]}"
	echo bell >&"${events[$1]}"
}

exit_both() {
	order $build exit
	order $helper exit
	kill -KILL "$relay"
	exit
}

obey() {
	case $1 in
	run)
		(($2 > current)) || return
		forward
		current=$2 nonce=$4 active=$helper ended=''
		[[ $3 == build ]] && active=$build && look_soon
		if [[ $5 == unwritten ]]; then mark "$2 1 unwritten"; else order $active "run $2 $nonce"; fi
		;;
	relayed) fifos_cross=1 ;;
	stop) [[ $2 == "$current" ]] && order $active "stop $2 $3" ;;
	done) [[ $2 == "$current" ]] && { forward; mark "$2 $3 $4"; } ;;
	exit) exit_both ;;
	esac
}

read_reports() {
	local report
	while read -r -n 100 report <&"${reports[$1]}"; do
		case $report in
		ready) (($1 == build)) && : >"$private/ready" && wake ;;
		full) [[ ${dropped[$1]} ]] || { forward; dropped[$1]=1; mark '-1 0 full'; } ;;
		"done $current "*) ended=${report#done } nap=1 ;;
		esac
	done
}

# Copies the active container's new output. Once that is being dropped, its marker may be lost too, so
# that is made from its report. The log's reader skips a repeat.
forward() {
	if [[ ${dropped[active]} ]]; then
		[[ $ended ]] || return
		mark "$ended"
		ended=''
		return
	fi
	local text whole=1
	IFS= read -r -d '' -n 4096 text <&"${output[active]}" || whole=''
	[[ $text$whole ]] || return
	if [[ $whole ]]; then
		nap=8 # A flood is copied in large pieces.
	elif [[ $text == *"$nonce $current "* ]]; then
		nap=$longest_nap # The stage has ended.
	elif ((active == build)); then
		look_soon
	fi
	# A process is started only for much output, or a NUL. Its status is 137 if a hook has killed it.
	{
		printf %s "$text" && if [[ $whole ]]; then
			wake
			{ ((${#text} == 4096)) || printf '\0'; } && { cat <&"${output[active]}" || (($? == 137)); }
		fi
	} >&"$log" || close_log
	wake
}

# From here on the log takes only markers, in the room that was held back for them.
close_log() {
	: >"$private/reserve"
	ulimit -S -f hard
	dropped=(1 1)
	write_marker '-1 0 full'
}

write_marker() { echo $'\036'"$nonce $1;" >&"$log"; }

mark() {
	write_marker "$1" || { close_log; write_marker "$1"; } ||
		{ echo "no space left for the job's log in $private" >/dev/termination-log; exit_both; }
	wake
}

# Has the container that runs a stage sample its usage. Under gVisor no one reads this copy of the FIFO.
ring_each_second() {
	((SECONDS != rung)) || return
	rung=$SECONDS
	[[ $ended ]] || read -r -t 0 <&"${events[active]}" || echo bell >&"${events[active]}"
}

# One line wakes the session that follows the log. More would fill the FIFO while there is none.
wake() { read -r -t 0 <&"$waker" || echo >&"$waker"; }

# Wakes the hub when the build container has news. What a job writes to that FIFO is never taken as a command.
relay_news() {
	while read -r -n 100 <&"$news"; do
		read -r -t 0 <&"$commands" || echo ' relayed' >&"$commands"
	done
}

# The build's stage may be about to print more, or to end. Where FIFOs do not cross between the containers,
# only a look shows that end.
look_soon() { if [[ $fifos_cross && ! $ended ]]; then nap=16; else nap=2; fi; }

# The nap doubles while nothing happens.
choose_nap() {
	local longest=$longest_nap
	[[ $fifos_cross ]] || longest=100
	((nap = 2 * nap < longest ? 2 * nap : longest))
}

hub() {
	trap '' TERM HUP XFSZ
	local LC_ALL=C current=-1 nonce='' active=$helper ended='' dropped=() fifos_cross='' nap=8 rung=0 relay seconds command
	open_container $helper "$private"
	open_container $build "$shared"
	printf '%32768s' '' >"$private/reserve"
	# Sessions begin once the log exists.
	exec {commands}<>"$private/hub" {waker}<>"$private/wake" {log}>>"$private/log"
	relay_news &
	relay=$!
	ulimit -S -f "$cap"
	while :; do
		while read -r -t 0 && read -r -a command; do
			obey "${command[@]}"
		done <&"$commands"
		read_reports $helper
		read_reports $build
		ring_each_second
		forward
		choose_nap
		# A read with a time limit can lose what it has read, so it gets only the space that each command starts with.
		printf -v seconds 0.%03d "$nap"
		read -r -N 1 -t "$seconds" <&"$commands"
	done
} 2>/dev/null

# The build container gets its program from here.
create_files "$shared" news
{ exec {news}<>"$shared/news"; } 2>/dev/null
(umask 0 && printf %s "$4$5" >"$shared/driver" && : >"$shared/driver.written") ||
	{ echo "cannot write to $shared, which may be full or read-only" >/dev/termination-log; exit 1; }
create_files "$private" hub wake
hub &
exec {news}<&-
serve "$private" "$cap" $! "$private/hub"
