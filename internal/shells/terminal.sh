# shellcheck shell=sh
# Runs a command, or else a shell, with the job's environment. Arguments: the shared folder, the first line
# of a script that can lend its environment, and the command. It is POSIX sh, and needs no other program.
_folder=$1 _mark=$2
shift 2
printf '\036'

for _shell in /usr/local/bin/bash /usr/bin/bash /bin/bash sh; do
	_shell=$(command -v "$_shell") && break
done
[ $# != 0 ] || set -- "$_shell"

_latest=-1 _why="the job's script has not reached the pod yet, or the job has removed it"
for _script in "$_folder"/*.sh; do
	{ [ -f "$_script" ] && IFS= read -r _line <"$_script"; } 2>/dev/null || continue
	_why="an earlier release of the runner wrote the job's script"
	_seq=${_script##*/}
	[ "$_line" = "$_mark" ] && [ "${_seq%.sh}" -gt "$_latest" ] 2>/dev/null && _latest=${_seq%.sh}
done
[ "$_latest" = -1 ] || exec "$_shell" "$_folder/$_latest.sh" --shell "$@"

printf '%s\n' "This shell lacks the job's secret and file variables, since $_why." >&2
{ [ -n "${CI_PROJECT_DIR-}" ] && cd "$CI_PROJECT_DIR"; } 2>/dev/null || echo "The project's folder is not there yet." >&2
exec "$@"
