# shellcheck shell=sh
# Measures what this container uses, from its cgroup's files and with builtins alone; follows stage.sh.

# Under cgroup v2 a privileged container sees the node's whole tree, and any other only its own part.
find_cgroup() {
	_cgroup=/sys/fs/cgroup
	while IFS=: read -r _key _ _line; do
		[ "$_key" = 0 ] && [ -e "/sys/fs/cgroup$_line/memory.current" ] && _cgroup=/sys/fs/cgroup$_line
	done </proc/self/cgroup
	if [ -e "$_cgroup/memory.current" ]; then
		_memory=$_cgroup _cpu=$_cgroup _current=memory.current _highest=memory.peak _oom=memory.events
	else
		_memory=$_cgroup/memory _cpu=$_cgroup/cpu _current=memory.usage_in_bytes _highest=memory.max_usage_in_bytes _oom=memory.oom_control
	fi
} 2>/dev/null

# Under cgroup v1 an OOM kill takes one process and leaves the container running: only this tells.
count_oom_kills() {
	_kills=0
	while read -r _key _count; do
		[ "$_key" = oom_kill ] && _kills=$_count
	done <"$_memory/$_oom"
}

# Fails if there is no figure for memory. Any other whose file is missing stays empty. Times are in microseconds.
read_cgroup() {
	_charged='' _highest_charged=0 _anon='' _shmem=0 _used='' _throttled=''
	read -r _charged <"$_memory/$_current"
	read -r _highest_charged <"$_memory/$_highest"
	read -r _used <"$_cgroup/cpuacct/cpuacct.usage" && _used=$((_used / 1000))
	[ -n "$_charged" ] || return
	for _stat in "$_memory/memory.stat" "$_cpu/cpu.stat"; do
		while read -r _key _count; do
			case $_key in
			anon | total_rss) _anon=$_count ;;
			# The kernel makes the whole file anew for each line that bash reads, so the rest is left out.
			shmem | total_shmem) _shmem=$_count; [ -z "$_anon" ] || break ;;
			usage_usec) _used=$_count ;;
			throttled_usec) _throttled=$_count ;;
			throttled_time) _throttled=$((_count / 1000)) ;;
			esac
		done <"$_stat"
	done
	return 0
}

# The page cache is left out, or a job that only writes files would look large. The kernel's own peak counts
# that cache, but shows a spike between two samples. So the larger cache of the two is taken off it.
sample_memory() {
	_held=$((${_anon:-$_charged} + _shmem))
	_cache=$((_charged - _held))
	if [ "$_highest_charged" -gt "${_last_highest:-0}" ]; then
		_spike=$((_highest_charged - (_cache > ${_last_cache:-0} ? _cache : ${_last_cache:-0})))
		_held=$((_spike > _held ? _spike : _held))
	fi
	_memory_peak=$((_held > ${_memory_peak:-0} ? _held : ${_memory_peak:-0}))
	_last_highest=$_highest_charged _last_cache=$_cache
}

begin_sampling() {
	read_clock
	# shellcheck disable=SC2154 # stage.sh sets it.
	_sampled=$_now _last_used=''
}

# While a stage runs, this samples about once a second. With an argument it samples now.
#
# The file gets one line, in place and of a fixed length: peak memory in bytes, CPU time, peak CPU in
# millicores, time throttled, and time spent in stages. A figure that cannot be had is "-".
sample_usage() {
	read_clock
	_span=$((_now - ${_sampled:-$_now}))
	[ "$_span" -ge 90 ] || [ $# -gt 0 ] || return
	read_cgroup && sample_memory
	if [ -n "$_used" ] && [ -n "$_last_used" ] && [ "$_span" -ge 90 ]; then
		_rate=$(((_used - _last_used) / _span / 10))
		_cpu_peak=$((_rate > ${_cpu_peak:-0} ? _rate : ${_cpu_peak:-0}))
	fi
	_busy=$((${_busy:-0} + _span * 10000)) _sampled=$_now _last_used=$_used
	# shellcheck disable=SC2154 # serve.sh sets the folder.
	printf '%-99s\n' "${_memory_peak:--} ${_used:--} ${_cpu_peak:--} ${_throttled:--} $_busy" 1<>"$_folder/usage"
}
