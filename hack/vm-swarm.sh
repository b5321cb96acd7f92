# shellcheck shell=bash
# The part of hack/vm-guest that runs a second engine, in a network namespace of its own.

second_engine=unix:///run/elm/docker.sock

in_elm() { systemd-run --property Delegate=yes nsenter --net=/run/netns/elm "$@"; }

start_second_engine() {
  ip netns add elm
  ip link add uplink up type veth peer name uplink netns elm
  ip address add 198.18.0.1/24 dev uplink
  ip -netns elm -batch - <<<$'link set lo up\nlink set uplink up\naddress add 198.18.0.2/24 dev uplink'
  in_elm containerd --root /var/lib/elm/containerd --state /run/elm/containerd --address /run/elm/containerd.sock
  in_elm dockerd --host $second_engine --containerd /run/elm/containerd.sock \
    --data-root /var/lib/elm/docker --exec-root /run/elm/docker --pidfile /run/elm/docker.pid
  for _ in {1..60}; do
    if DOCKER_HOST=$second_engine docker info &>/dev/null; then return; fi
    sleep 3
  done
  fail "the second engine did not start"
}

# Prints the part of a config that uses both engines.
form_swarm() {
  # This hook sees packets as they are on the wire, before the kernel decrypts them.
  nft -f - <<'NFT'
table netdev wire {
  counter encrypted {}
  counter plain {}
  chain ingress {
    type filter hook ingress device uplink priority 0
    ip protocol esp counter name encrypted
    udp dport 4789 counter name plain
  }
}
NFT
  docker swarm init --advertise-addr 198.18.0.1 >/dev/null
  DOCKER_HOST=$second_engine docker swarm join --token "$(docker swarm join-token --quiet worker)" 198.18.0.1:2377 >&2
  echo "engines: [{name: oak, host: 'unix:///run/docker.sock'}, {name: elm, host: '$second_engine'}]"
  echo 'nodes: [{role: control-plane, engine: oak}, {role: worker, engine: elm}]'
}

packets() { nft list counter netdev wire "$1" | grep -oP 'packets \K\d+'; }

check_encryption() {
  say "between the engines: $(packets encrypted) encrypted packets, $(packets plain) plain"
  (($(packets encrypted) > 100 && $(packets plain) == 0)) || fail "the overlay is not encrypted"
}
