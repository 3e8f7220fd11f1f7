#!/bin/sh
set -e

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	echo "Stopping gitlab-runner; this waits for its running jobs."
	systemctl disable --now gitlab-runner.service
fi
