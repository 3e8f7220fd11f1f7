# shellcheck shell=sh

# _runner_watch_errors passes Git's errors on to the log, and prints "remote" if one of them blames the
# network, access or the server. A new clone would cure none of those.
_runner_watch_errors() {
	{ set +x; } 2>/dev/null
	_runner_blamed=
	while IFS= read -r _runner_line || [ -n "$_runner_line" ]; do
		printf '%s\n' "$_runner_line" >&2
		case $_runner_line in
		*"unable to access 'http"* | *'RPC failed'* | *'early EOF'* | *'/info/refs not valid'* | *'from redirection'* | \
			*'Authentication failed'* | *'could not read Username'* | *'could not read Password'* | *'unable to get password'* | \
			*"repository 'http"*"' not found"* | *'remote error:'* | *'not our ref'* | *"couldn't find remote ref"* | \
			'ssh: '* | kex_exchange_identification* | 'Connection '* | *'Permission denied (publickey'* | 'Host key verification'* | \
			'remote: ERROR'* | *'batch response: '* | *'LFS: '*)
			_runner_blamed=remote
			;;
		esac
	done
	printf %s "$_runner_blamed"
}

# _runner_try FUNCTION runs FUNCTION in a subshell that stops at its first failure. It sets _runner_status,
# and sets _runner_blamed to "remote" or to nothing. Do not call it in a condition, where set -e has no effect.
_runner_try() {
	{
		_runner_outcome=$({
			{
				set +e
				(
					set -e
					"$1"
				) 2>&1 >&3 3>&- 4>&-
				printf '%s:' "$?" >&4
			} | _runner_watch_errors
		} 4>&1)
	} 3>&1
	_runner_status=${_runner_outcome%%:*}
	_runner_blamed=${_runner_outcome#*:}
}
