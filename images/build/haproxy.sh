#!/bin/bash
# Prints the load balancer's file system as a tar archive. Usage: haproxy.sh VERSION
set -euo pipefail
# shellcheck source=images/build/lib.sh
source /stage/build/lib.sh

found=$(haproxy -v)
[[ $found == "HAProxy version $1."* ]] || die "expected HAProxy $1, but Debian has ${found%%$'\n'*}"

root=/stage/roots/haproxy
new_root $root
# kind writes the configuration with mkdir and cp, and has it reloaded with kill.
add_programs $root /usr/sbin/haproxy /usr/bin/{cp,kill,mkdir}
install -D -m 644 /stage/haproxy/haproxy.cfg $root/usr/local/etc/haproxy/haproxy.cfg
archive $root
