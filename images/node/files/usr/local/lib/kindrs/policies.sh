# shellcheck shell=bash
# The entrypoint's part in NetworkPolicy. A restart loses the rules, and gives pods other addresses.

# Pods may start before the network add-on. It replaces this table with its rules in one step.
hold_pod_traffic() {
  local pods=(/var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/enforces-policies)
  ((${#pods[@]})) || return 0
  nft -f - <<'NFT'
table inet kindnet-policies {
  chain forward {
    type filter hook forward priority 0
    iifname "veth*" drop
    oifname "veth*" drop
  }
}
NFT
}

# For a while, the API still shows pods at their earlier addresses.
retire_pod_addresses() {
  local leases=/run/cni-ipam-state/kindnet kept=/var/lib/cni/kindnet
  mkdir -p /run/kindnet $leases $kept
  # The add-on believes no address of a pod that has started no container since.
  : >/run/kindnet/booted
  # host-local goes on after the last address that it gave out in each family, so none is reused soon.
  ln -sf $kept/last_reserved_ip.{0,1} $leases/
}
