# shellcheck shell=bash
# The helper container's main process; follows serve.sh. Arguments: the shared folder, the private
# folder, and the log's cap in KiB.
#
# Beside serve's FIFOs it holds the build container's work (7) and signals (8), and a FIFO that
# wakes the log's reader (9). Its reports FIFO (6) is the hub, where sessions write too.
shared=$1 private=$2 cap=$3

(umask 0 && mkfifo "$shared"/{work,output,signals,reports} "$private"/{work,signals,hub,wake}) 2>/dev/null
exec 3<>"$private/work" 4<>"$shared/output" 5<>"$private/signals" 6<>"$private/hub" \
	7<>"$shared/work" 8<>"$shared/signals" 9<>"$private/wake" 10<>"$shared/reports" 11>>"$private/log" || exit
# Room for the last markers, should the job fill the disk.
printf '%32768s' '' >"$private/reserve"

# Output goes through a FIFO because a script's `>/dev/stderr` would truncate a file. At the cap, or
# on a full disk, cat fails, and later output is thrown away.
collect() {
	trap '' TERM HUP XFSZ
	(ulimit -f "$cap" && exec cat <&4 >&11 2>/dev/null)
	echo full >&6
	exec cat <&4 >/dev/null
}

# The build container may only say that it is ready, or done.
relay() {
	trap '' TERM HUP
	while read -r report <&10; do
		[[ $report =~ ^(ready|done\ [0-9]+\ [0-9]+\ [a-z]+)$ ]] && echo "$report" >&6
	done
}

# A marker follows its stage's output through the same FIFO, so it cannot overtake any.
mark() {
	marker=$'\036'"$nonce $*;"
	echo "$marker" >&"$markers" || { echo "no space left for the job's log in $private" >/dev/termination-log; stop_all; }
	echo >&9
}

stop_all() {
	echo exit >&8
	echo exit >&5
}

hub() {
	trap '' TERM HUP
	local current=-1 open='' markers=4 marker='' nonce='' last signals=5
	while read -r verb seq a b c <&6; do
		case $verb in
		ready) : >"$private/ready"; echo >&9 ;;
		run)
			((seq > current)) || continue
			current=$seq open=1 nonce=$b
			case $c/$a in
			unwritten/*) open=''; mark "$seq" 1 unwritten ;;
			*/build) signals=8; echo "$seq $shared/$seq.sh" >&7 ;;
			*) signals=5; echo "$seq $private/$seq.sh" >&3 ;;
			esac
			;;
		stop) [[ $open && $seq == "$current" ]] && echo "stop $seq $a" >&"$signals" ;;
		done)
			[[ $open && $seq == "$current" ]] || continue
			open=''
			[[ $b != none || -p $shared/output ]] || b=wiped
			mark "$seq" "$a" "$b"
			;;
		full)
			# The last marker may have been thrown away with the output. The reader skips a repeat.
			: >"$private/reserve"
			markers=11 last=$marker
			mark -1 0 full
			[[ -z $last ]] || echo "$last" >&11
			;;
		exit) stop_all ;;
		esac
	done
}

collect &
relay &
hub &
exec 7>&- 8>&- 9>&- 10>&- 11>&-
serve
