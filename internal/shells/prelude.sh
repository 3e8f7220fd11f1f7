# shellcheck shell=sh
trap 'exit 1' TERM
# shellcheck disable=SC3040 # "command" makes it harmless in a shell without pipefail.
command set -o pipefail 2>/dev/null || :
set -e +C

# _runner_write FILE FORMAT [ARGUMENT...] also replaces a file that a job made read-only or a link.
_runner_write() {
	_runner_file=$1
	shift
	if [ -L "$_runner_file" ] || { [ -e "$_runner_file" ] && [ ! -w "$_runner_file" ]; }; then
		rm -f "$_runner_file"
	fi
	# shellcheck disable=SC2059
	printf "$@" >"$_runner_file"
}

# _runner_load_env FILE exports the KEY=value lines of GITLAB_ENV, and passes over any others.
_runner_load_env() {
	[ -r "$1" ] || return 0
	while read -r _runner_line || [ -n "$_runner_line" ]; do
		case ${_runner_line%%=*} in
		"$_runner_line" | '' | [0-9]* | *[!A-Za-z0-9_]*) ;;
		*) command export "${_runner_line?}" || : ;;
		esac
	done <"$1"
}
