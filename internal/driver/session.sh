# shellcheck shell=bash
# The manager's end in the helper container. Commands come on stdin, the log goes to stdout and
# replies go to stderr. Arguments: the shared folder, the private folder, the owner's epoch, the
# markers' nonce, and the file that must exist before the session begins. Options follow: "again" if
# that file is known to have existed, and "unfenced" to go on even if the epoch is marked as retired.
export LC_ALL=C
shared=$1 private=$2 epoch=$3 nonce=$4 awaited=$5 options=${*:6}
umask 022

reply() { printf '%s\n' "$*" >&2; }

# The hub needs the leading space. That of a pod which an earlier release started skips it.
tell_hub() { echo " $*" >&6; }

# Written in place and at a fixed length, so that a reader never finds it empty.
beat() { printf '%(%s)T %s\n' -1 "$1" 1<>"$private/beat"; } 2>/dev/null

is_retired() { [[ $options != *unfenced* && -e $private/retired.$epoch ]]; }

build=starting
tell_if_ready() {
	[[ $build == starting && -e $private/ready ]] || return
	build=ready
	reply ready
}

# The argument comes back with the figures.
tell_usage() {
	local of_build='' of_helper=''
	[[ -f $shared/usage ]] && read -r -n 100 of_build <"$shared/usage"
	[[ -f $private/usage ]] && read -r -n 100 of_helper <"$private/usage"
	printf 'usage %s;%s;%s\n' "$1" "$of_helper" "$of_build"
} >&2 2>/dev/null

# A session whose connection has broken may linger, and its follower would take the wake-ups of the next. So one that
# is woken, and is no longer the latest, passes the wake-up on and ends its session.
give_way_if_replaced() {
	local latest=''
	read -r latest 2>/dev/null <"$private/follower"
	[[ ${latest:-$$} != "$$" ]] || return 0
	echo >&9
	kill $$
	exit
}

# tail -f would lag by up to a second. This starts a process only for much output, or a NUL.
follow() {
	local text after_news=999
	# The hub of a pod that an earlier release started wakes us only for a marker, and before that is in the log.
	[[ -p $private/queue ]] || after_news=2
	local wait=$after_news
	exec 5<"$private/log" 0</dev/null
	printf '%-10s\n' $$ 2>/dev/null 1<>"$private/follower"
	(($1 == 0)) || dd bs=1 skip="$1" count=0 <&5 2>/dev/null
	while :; do
		if IFS= read -r -d '' -n 4096 text <&5; then
			printf %s "$text"
			((${#text} == 4096)) || printf '\0'
			cat <&5 || exit
			wait=2
			continue
		fi
		[[ -z $text ]] || { printf %s "$text" || exit; wait=$after_news; }
		tell_if_ready
		printf -v text 0.%03d "$wait"
		if read -r -t "$text" <&9; then
			give_way_if_replaced
			wait=$after_news
		elif ((wait < 100)); then
			((wait *= 2))
		fi
	done
}

# The script is written once, and whole: it may already be running. With a time limit, read would
# take it a byte at a time.
run() {
	local seq=$1 container=$2 script file=$private/$1.sh state=written
	IFS= read -r -N "$3" script || exit
	[[ $container == build ]] && file=$shared/$seq.sh
	[[ -e $file ]] || printf %s "$script" 2>/dev/null >"$file" || state=unwritten
	tell_hub run "$seq" "$container" "$nonce" "$state"
}

# Hands the driver to boot_helper.sh. Each session has a file of its own, so that one which breaks off spoils nothing.
# Each call names that file again, since boot_helper.sh may not have been reading yet.
install() {
	if [[ ! $fetched ]]; then
		local size program
		reply install
		read -r -t 60 size && IFS= read -r -N "$size" program || exit
		printf %s "$program" >"$private/driver.$$" || : >"$private/driver.$$"
		fetched=1
	fi
	echo $$ 1<>"$private/install"
}

fetched=''
until [[ -e $private/$awaited ]]; do
	[[ $options == *again* ]] && { reply wiped; exit; }
	[[ -p $private/install && ! -e $private/log ]] && install
	read -r -t 0.01
	(($? > 128)) || exit
done
is_retired && { reply superseded; exit; }
for ((older = 0; older < epoch; older++)); do : >"$private/retired.$older"; done
exec 6<>"$private/hub" 9<>"$private/wake"
trap '[[ -z $! ]] || kill $! 2>/dev/null; is_retired || beat 0' EXIT
beat 1
for file in "$private"/note.[01]; do
	[[ -e $file ]] && reply note "$(<"$file")"
done
tell_if_ready
tell_usage hello
reply hello 1

# A manager beats every few seconds; a long silence is a dead connection.
while read -r -t 60 verb a b c; do
	is_retired && { reply superseded; exit; }
	case $verb in
	beat)
		beat 1
		tell_usage beat
		# read waits past its time limit if another process takes the line that it has seen.
		read -r -t 0 <&9 || echo >&9
		;;
	measure) tell_usage measured ;;
	follow) follow "$a" & ;;
	run) run "$a" "$b" "$c" ;;
	stop) tell_hub stop "$a" "$b"; reply size "$(wc -c <"$private/log")" ;;
	abort) tell_hub "done" "$a" 1 aborted ;;
	note)
		# Two files take turns, so that one is always whole.
		IFS= read -r -N "$c" note || exit
		printf '%s %s' "$a" "$note" 2>/dev/null >"$private/note.$b"
		reply noted "$a"
		;;
	exit) tell_hub exit; exit ;;
	esac
done
