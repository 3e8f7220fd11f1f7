# shellcheck shell=sh

# _runner_remove FOLDER also removes read-only folders, such as Go's module cache.
_runner_remove() {
	[ -e "$1" ] || [ -L "$1" ] || return 0
	rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1" && rm -rf "$1"; }
}

# _runner_each_module FOLDER COMMAND [ARGUMENT] runs COMMAND GIT_DIR ARGUMENT for each submodule kept
# below FOLDER. It goes by structure: a submodule or a branch may well be called "hooks" or "config".
_runner_each_module() {
	for _runner_dir in "$1"/* "$1"/.[!.]*; do
		if [ -L "$_runner_dir" ] || [ ! -d "$_runner_dir" ]; then
			continue
		elif [ -f "$_runner_dir/HEAD" ]; then
			"$2" "$_runner_dir" "$3"
			_runner_each_module "$_runner_dir/modules" "$2" "$3"
		else
			_runner_each_module "$_runner_dir" "$2" "$3"
		fi
	done
}

# _runner_unlock GIT_DIR removes what a killed git left, and the hook that LFS puts into a checkout.
_runner_unlock() {
	rm -f "$1"/*.lock "$1/hooks/post-checkout"
	[ ! -d "$1/refs" ] || find "$1/refs" -type f -name '*.lock' -exec rm -f {} +
}

# _runner_reset_config GIT_DIR OBJECT_FORMAT drops an earlier job's hooks and config, and keeps what Git
# needs to read the repository and to fetch into it.
_runner_reset_config() {
	rm -rf "$1/config" "$1/hooks"
	_runner_version=1
	[ "$2" != sha1 ] || [ -d "$1/reftable" ] || _runner_version=0
	{
		printf '[core]\n\trepositoryformatversion = %s\n' "$_runner_version"
		[ "$2" = sha1 ] || printf '[extensions]\n\tobjectformat = %s\n' "$2"
		[ ! -d "$1/reftable" ] || printf '[extensions]\n\trefstorage = reftable\n'
		printf '[remote "origin"]\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n'
	} >"$1/config"
}

# _runner_git_at_least MAJOR MINOR
_runner_git_at_least() {
	_runner_version=$(git version)
	IFS=. read -r _runner_major _runner_minor _runner_version <<-END
		${_runner_version#git version }
	END
	[ "$_runner_major" -gt "$1" ] || { [ "$_runner_major" -eq "$1" ] && [ "$_runner_minor" -ge "$2" ]; }
}
