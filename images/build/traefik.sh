#!/bin/bash
# Prints Traefik's file system as a tar archive.
set -euo pipefail
# shellcheck source=images/build/lib.sh
source /stage/build/lib.sh

root=/stage/roots/traefik
new_root $root
add_staged $root traefik /usr/local/bin/traefik
add_files $root /etc/ssl/certs/ca-certificates.crt
chroot $root /usr/local/bin/traefik version >/dev/null || die "this Traefik does not run"
archive $root
