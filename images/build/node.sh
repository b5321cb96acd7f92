#!/bin/bash
# Turns a container of the base image into a node. Usage: node.sh KUBERNETES_VERSION
set -euo pipefail
shopt -s inherit_errexit
umask 022
# shellcheck source=images/build/lib.sh
source /stage/build/lib.sh
# shellcheck source=images/build/components.sh
source /stage/build/components.sh
# shellcheck source=images/build/preload.sh
source /stage/build/preload.sh

version=$1

install_node() {
  mv /stage/bin/{kubeadm,kubectl,kubelet} /usr/bin/
  cp --recursive /stage/node/files/. /
  sed -i "s|@PAUSE_IMAGE@|$pause|" /etc/containerd/config.toml
  mkdir -p /kind /etc/{cni/net.d,containerd/certs.d,kubernetes/manifests,systemd/system.conf.d}
  cp --recursive /stage/node/manifests /kind/
  echo "$version" >/kind/version
  echo kind >/kind/product_name
}

# Most of a stock boot is about hardware, and some of it would change the host's kernel.
trim_boot() {
  local units=/usr/lib/systemd/system
  rm -rf /etc/systemd/system/*.wants /usr/lib/sysctl.d/* /usr/lib/systemd/system-generators/*
  find $units/{local-fs,multi-user,sockets,sysinit,timers}.target.wants -type l \
    ! -name 'systemd-journald*' ! -name systemd-sysctl.service -delete
  systemctl --quiet mask systemd-binfmt.service systemd-remount-fs.service tmp.mount
  systemctl --quiet enable containerd.service kubelet.service restore-proc-cgroups.service
  systemctl --quiet set-default multi-user.target
  : >/etc/machine-id
}

# The package databases describe the root file system, so they move there, out of the node's volume.
trim_var() {
  local path
  rm -rf /var/log/* /var/cache/debconf/*-old /var/lib/dpkg/*-old
  mkdir -p /usr/lib/sysimage
  for path in /var/cache/debconf /var/lib/{dpkg,pam,systemd/deb-systemd-helper-enabled}; do
    share "$path" "/usr/lib/sysimage/${path##*/}"
  done
}

listed=$(/stage/bin/kubeadm config images list --kubernetes-version "$version" 2>&1) || die "$listed"
pause=$(grep -x '\S*/pause:\S*' <<<"$listed")
assemble_images "$version" "$pause"
preload_images
# Its removal would try to stop a service that does not run.
rm /etc/init.d/docker-registry
dpkg --purge catatonit docker-registry etcd-client etcd-server haproxy >/dev/null
install_node
trim_boot
trim_var
