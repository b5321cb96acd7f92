# shellcheck shell=bash
# An ordinary user for rootless engines, on a host with systemd and cgroup v2.

tester=kindrs-test

# Sets `as_tester` to the arguments of setpriv that run a command in that user's session.
open_session() {
  local id drop_in
  id $tester &>/dev/null || useradd --create-home $tester
  id=$(id -u $tester)
  drop_in=/run/systemd/system/user@$id.service.d
  mkdir -p "$drop_in"
  printf '[Service]\nDelegate=yes\n' >"$drop_in/delegate.conf"
  systemctl daemon-reload
  systemctl start "user@$id.service"
  modprobe --all br_netfilter nf_tables overlay tun
  # The default, pasta, wants a route out.
  printf '[network]\ndefault_rootless_network_cmd = "slirp4netns"\n' >/run/$tester.conf
  # shellcheck disable=SC2034 # For the scripts that source this.
  as_tester=(--reuid "$id" --regid "$(id -g $tester)" --init-groups --reset-env env --chdir /
    "XDG_RUNTIME_DIR=/run/user/$id" "DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/$id/bus"
    "CONTAINERS_CONF_OVERRIDE=/run/$tester.conf" PATH=/usr/local/bin:/usr/sbin:/usr/bin)
}
