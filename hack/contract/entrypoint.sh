# shellcheck shell=bash
# Replaces parts of our entrypoint with what an official one does.

# It says this long before it has finished.
if cgroup_v2; then log "detected cgroup v2"; else log "detected cgroup v1"; fi

# It has no table of its own: it moves the engine's iptables rules to the new address, if it finds any.
redirect_dns() {
  local iptables rule
  for iptables in iptables-nft iptables-legacy; do
    while read -ra rule; do
      $iptables -t nat -D "${rule[@]:1}"
      [[ ! -e /etc/engine-uses-nftables ]] || continue
      $iptables -t nat "${rule[@]/#127.0.0.11\/32/$1/32}"
      [[ ${rule[1]} != OUTPUT ]] || $iptables -t nat -A PREROUTING -d "$1" -j DOCKER_OUTPUT
    done < <($iptables -t nat -S 2>/dev/null | grep -e '-d 127.0.0.11/32')
    [[ ! -e /etc/engine-uses-nftables ]] || $iptables -t nat -X DOCKER_OUTPUT 2>/dev/null || true
  done
}
