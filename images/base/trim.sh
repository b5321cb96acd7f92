#!/bin/sh
# An mmdebstrap hook. What is deleted here never reaches a layer.
set -eu
cd "$1"

mkdir -p opt/cni/bin
for plugin in host-local loopback portmap ptp; do
  mv "usr/lib/cni/$plugin" opt/cni/bin/
done
rm -rf usr/lib/cni usr/share/info/* usr/share/locale/* usr/share/man/*/*
find usr/share/doc ! -type d ! -name copyright -delete

# mmdebstrap copies these two from the host.
: >etc/hostname
: >etc/resolv.conf
