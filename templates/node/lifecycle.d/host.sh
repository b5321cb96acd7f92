# shellcheck shell=bash
# How a node and its pods reach the host.

state=/kind/kindrs
host_name=host.docker.internal

# host_address 4|6: sets `address`. Podman has it in /etc/hosts, and an engine in a VM answers for it in DNS.
host_address() {
  local names
  while read -r address names; do
    [[ " ${names//$'\t'/ } " == *" $host_name "* && $1$address =~ ^(4[^:]*|6.*:.*)$ ]] && return
  done </etc/hosts
  if [[ -s $state/in-vm ]] && read -r address _ < <(timeout 5 getent "ahostsv$1" $host_name); then
    [[ $address != ::ffff:* ]] || return
  else
    read -r _ _ address _ < <(ip "-$1" route show default) || return
  fi
  echo "$address $host_name" >>/etc/hosts || true
}

# The API server gets a copy of /etc/hosts, and CoreDNS serves the zone.
name_host() {
  local family address records='' subnets
  subnets=$(<"$state/subnets")
  for family in 4.A 6:AAAA; do
    [[ $subnets == *"${family:1:1}"* ]] && host_address "${family:0:1}" && records+="@ ${family:2} $address"$'\n'
  done
  [[ -d $state/zones ]] || mkdir "$state/zones"
  echo "\$TTL 5
@ SOA . . $EPOCHSECONDS 60 60 60 5
$records" >"$state/zones/db.$host_name"
}

# A node that has stopped or was copied leads to no program any more.
withdraw_exposures() {
  local records=("$state"/exposures/*)
  [[ ! -e ${records[0]} ]] || /usr/local/lib/kindrs-agent/run withdraw "${records[@]}" &
}
