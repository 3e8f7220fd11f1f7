#!/bin/sh
set -e

if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	# A restart waits for the running jobs, and the package manager should not.
	systemctl --no-block try-restart gitlab-runner.service
fi
