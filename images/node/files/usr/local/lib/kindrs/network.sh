# shellcheck shell=bash
# The entrypoint's work on DNS and addresses. It reads files only, and never waits for a look-up.

# own_addresses 4|6: sets `addresses` to those that the engine gave our host name.
own_addresses() {
  local address names family
  addresses=()
  while read -r address names; do
    [[ " ${names//$'\t'/ } " == *" $HOSTNAME "* ]] || continue
    if [[ $address == *:* ]]; then family=6; else family=4; fi
    [[ $family != "$1" ]] || addresses+=("$address")
  done </etc/hosts
}

# Sets `resolver` to an address that pods route through this node: the gateway, or else our own.
choose_resolver_address() {
  local destination hex addresses
  while read -r _ destination hex _; do
    [[ $destination == 00000000 && $hex != 00000000 ]] || continue
    printf -v resolver %d.%d.%d.%d "0x${hex:6:2}" "0x${hex:4:2}" "0x${hex:2:2}" "0x${hex:0:2}"
    return
  done </proc/net/route
  own_addresses 4
  resolver=${addresses[0]:-}
}

# The engine's resolver really listens on two random ports of 127.0.0.11. A table of our own leads
# there, whichever iptables back end holds the engine's rules.
redirect_dns() {
  local protocol socket rules=
  for protocol in udp tcp; do
    [[ $(<"/proc/net/$protocol") =~ ': 0B00007F:'([0-9A-F]{4})' 00000000:0000' ]] ||
      die "nothing listens for $protocol on 127.0.0.11, which /etc/resolv.conf names"
    socket=127.0.0.11:$((16#${BASH_REMATCH[1]}))
    rules+="ip daddr $1 $protocol dport 53 dnat to $socket; "
  done
  nft -f - <<NFT || die "cannot add nftables rules; the host's kernel needs nf_tables and NAT"
table ip kindrs-dns
delete table ip kindrs-dns
table ip kindrs-dns {
  chain prerouting { type nat hook prerouting priority -110; $rules}
  chain output { type nat hook output priority -110; $rules}
}
NFT
}

# Pods inherit /etc/resolv.conf, and cannot reach a resolver on the node's loopback address.
expose_resolver() {
  local marker='# Adapted for pods from /etc/resolv.conf.original' text key value resolver lines=()
  text=$(</etc/resolv.conf)
  # On a restart, the engine may have written the file anew or left ours.
  if [[ $text == "$marker"* && -e /etc/resolv.conf.original ]]; then
    text=$(</etc/resolv.conf.original)
  else
    echo "$text" >/etc/resolv.conf.original
  fi

  while read -r key value; do
    case $key in
      nameserver)
        if [[ $value == 127.0.0.11 ]]; then
          choose_resolver_address
          [[ -z $resolver ]] || redirect_dns "$resolver"
          value=${resolver:-$value}
        fi
        ;;
      search | domain) [[ ! -v KIND_DNS_SEARCH ]] || continue ;;
      '' | '#'*) continue ;;
    esac
    lines+=("$key $value")
  done <<<"$text"
  [[ -z ${KIND_DNS_SEARCH:-} ]] || lines+=("search $KIND_DNS_SEARCH")
  printf '%s\n' "$marker" "${lines[@]}" >/etc/resolv.conf
}

# replace_address OLD NEW
replace_address() {
  local file
  log "the address changed from $1 to $2"
  for file in /etc/kubernetes/manifests/{etcd,kube-{apiserver,controller-manager,scheduler}}.yaml \
    /etc/kubernetes/{controller-manager,scheduler,kubelet}.conf \
    /kind/kubeadm.conf /var/lib/kubelet/kubeadm-flags.env; do
    [[ ! -f $file ]] || sed -i "s/\b${1//./\\.}\b/$2/g" "$file"
  done
}

# The engine may hand out other addresses after a restart.
follow_addresses() {
  local family record old addresses changed=false certificate=/etc/kubernetes/pki/apiserver
  for family in 4 6; do
    record=/kind/old-ipv$family old=
    [[ ! -e $record ]] || old=$(<"$record")
    own_addresses $family
    if ((${#addresses[@]} == 0)); then
      [[ -n $old ]] || continue
      ((family == 6)) || die "the node had the address $old, and now has no IPv4 address"
      log "warning: the node had the address $old, and now has no IPv6 address"
    elif [[ " ${addresses[*]} " != *" $old "* ]]; then
      if [[ -n $old ]]; then
        replace_address "$old" "${addresses[0]}"
        changed=true
      fi
      printf %s "${addresses[0]}" >"$record"
    fi
  done

  if $changed && [[ -e $certificate.crt && -e $certificate.key ]]; then
    rm $certificate.{crt,key}
    kubeadm init phase certs apiserver --config /kind/kubeadm.conf
  fi
}
