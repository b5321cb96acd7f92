#!/bin/bash
# Prints the registry's file system as a tar archive. Usage: registry.sh VERSION
set -euo pipefail
# shellcheck source=images/build/lib.sh
source /stage/build/lib.sh

found=$(dpkg-query --show --showformat '${Version}' docker-registry)
[[ $found == "$1".* ]] || die "expected version $1 of the registry, but Debian has $found"

# The program and its configuration lie where the official image has them.
root=/stage/roots/registry
new_root $root
add_programs $root /usr/bin/docker-registry
add_files $root /etc/ssl/certs/ca-certificates.crt
mv $root/usr/bin/{docker-,}registry
install -D -m 644 /stage/registry/config.yml $root/etc/docker/registry/config.yml
archive $root
