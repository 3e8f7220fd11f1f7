#!/bin/sh
# The image's /entrypoint: trusts the operator's CA, and passes its arguments to gitlab-runner.
set -eu

authority=${CA_CERTIFICATES_PATH:-/etc/gitlab-runner/certs/ca.crt}
bundle=/etc/ssl/certs/ca-certificates.crt

if [ -s "$authority" ]; then
	if [ ! -w "$bundle" ]; then
		# Go reads this file as well as the bundle's folder, so neither root nor a writable disk is needed.
		export SSL_CERT_FILE="$authority"
	elif grep -qvxFf "$bundle" "$authority"; then
		{ cat "$authority"; echo; } >>"$bundle"
	fi
fi

# A pod that honours entrypoints passes the command of its container.
case ${1-} in
sh | bash | /*) exec "$@" ;;
*) exec gitlab-runner "$@" ;;
esac
