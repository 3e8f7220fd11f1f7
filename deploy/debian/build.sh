#!/usr/bin/env bash
# Packs a binary into a .deb in OUT.
# usage: build.sh BINARY ARCHITECTURE VERSION LICENCES OUT
set -euo pipefail
umask 022
binary=$1 architecture=$2 version=$3 licences=$4 out=$5
here=$(dirname "$0")

# Under upstream's name, the next upgrade from GitLab's repository would replace this package.
name=gitlab-runner-kubernetes

# Debian's versions begin with a digit, and have no hyphen unless they have a revision.
version=${version#v}
[[ $version == [0-9]* ]] || version=0~$version
version=${version//[^0-9A-Za-z.~]/+}

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
install -D "$binary" "$root/usr/bin/gitlab-runner"
install -D -m 644 "$here/gitlab-runner.service" "$root/lib/systemd/system/gitlab-runner.service"
install -D -m 644 "$licences" "$root/usr/share/doc/$name/copyright"
install -d -m 700 "$root/etc/gitlab-runner"
install -D "$here/postinst.sh" "$root/DEBIAN/postinst"
install -D "$here/prerm.sh" "$root/DEBIAN/prerm"
cat >"$root/DEBIAN/control" <<EOF
Package: $name
Version: $version
Architecture: $architecture
Maintainer: The maintainers of this gitlab-runner project
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ca-certificates
Provides: gitlab-runner
Conflicts: gitlab-runner
Replaces: gitlab-runner
Section: devel
Priority: optional
Description: Runs GitLab CI jobs in Kubernetes pods
 A replacement for GitLab Runner with the Kubernetes executor. It keeps warm
 capacity, protects running jobs from node autoscalers and reaps zombie pods.
EOF
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$out/${name}_${version}_$architecture.deb"
