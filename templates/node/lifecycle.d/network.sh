# shellcheck shell=bash
# Rules for a node's network. They use no nft sets, not even anonymous ones. The older nft in official
# kube-proxy images crashes on any that a newer one has made: https://github.com/kubernetes/kubernetes/issues/136786

state=/kind/kindrs

# Reads the ports of this node's API server and of the cluster's endpoint.
read_api_ports() {
  own_port=6443 endpoint_port=6443
  [[ ! -e $state/api-ports ]] || read -r own_port endpoint_port <"$state/api-ports"
}

# Until kube-proxy and the CNI have written their rules, packets for pods and Services would follow
# the default route out of the nodes' network. Refusing them also makes clients retry at once.
fence_subnets() {
  local subnet flag family gateway device rules='' routes=()
  while read -r subnet; do
    flag=-4 family=ip
    [[ $subnet != *:* ]] || flag=-6 family=ip6
    read -r _ _ gateway _ device _ < <(ip "$flag" route show default) || continue
    rules+="$family daddr $subnet rt $family nexthop $gateway counter reject;"
    routes+=("route replace $subnet dev $device metric 4096")
  done <"$state/subnets"
  nft -f - <<NFT && return
table inet kindrs-fence
delete table inet kindrs-fence
table inet kindrs-fence {
  chain forward { type filter hook forward priority 100; $rules }
  chain output { type filter hook output priority 100; $rules }
}
NFT
  # Without nf_tables, an on-link route keeps the same packets away from the gateway.
  printf '%s\n' "${routes[@]}" | ip -batch -
}

# CoreDNS can start before the network add-on, and a connection that began untranslated stays so.
masquerade_api_calls() {
  [[ -e $state/pod-subnets ]] || return 0
  local subnet family port rules=''
  while read -r subnet; do
    family=ip
    [[ $subnet != *:* ]] || family=ip6
    for port in "$own_port" "$endpoint_port"; do
      rules+="$family saddr $subnet $family daddr != $subnet tcp dport $port masquerade;"
    done
  done <"$state/pod-subnets"
  nft -f - <<NFT || echo "without nf_tables, CoreDNS may take longer to reach the API"
table inet kindrs-api
delete table inet kindrs-api
table inet kindrs-api {
  chain postrouting { type nat hook postrouting priority 120; $rules }
}
NFT
}

# An official entrypoint names the gateway as the resolver, and edits the engine's iptables rules to
# match. With Docker's nftables back end there are none, so this leads there instead.
reach_resolver() {
  local protocol key address rules=''
  while read -r key address _ && [[ $key != nameserver ]]; do :; done </etc/resolv.conf
  [[ $key == nameserver && $address =~ ^[0-9.]+$ && $address != 127.* ]] || return 0
  for protocol in udp tcp; do
    # The resolver really listens on two random ports of 127.0.0.11.
    [[ $(<"/proc/net/$protocol") =~ ': 0B00007F:'([0-9A-F]{4})' 00000000:0000' ]] || return 0
    rules+="ip daddr $address $protocol dport 53 dnat to 127.0.0.11:$((16#${BASH_REMATCH[1]}));"
  done
  ! nft list table ip kindrs-dns &>/dev/null || return 0
  [[ $(iptables-save -t nat 2>/dev/null) != *DOCKER_OUTPUT* ]] || return 0
  nft -f - <<NFT || echo "cannot lead $address to the engine's resolver"
table ip kindrs-dns {
  chain prerouting { type nat hook prerouting priority -110; $rules }
  chain output { type nat hook output priority -110; $rules }
}
NFT
}

# A restore that can still be undone leaves these rules.
close_api() { [[ ! -s $state/closed-api.nft ]] || nft -f "$state/closed-api.nft" || echo "without nf_tables, the API stays open"; }
