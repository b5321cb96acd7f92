# shellcheck shell=bash
# Fits a node's certificates to its present address.

state=/kind/kindrs

# The node's present addresses, in the families and order of the recorded ones.
addresses() {
  local old database address
  for old in "$@"; do
    database=ahostsv4
    [[ $old != *:* ]] || database=ahostsv6
    read -r address _ < <(getent "$database" "$HOSTNAME")
    echo "$address"
  done
}

# kubeadm is the one signing tool that every image has. Its etcd-server phase makes just the
# certificate that a kubelet needs: the node's name and addresses, signed by a CA of our choice.
reissue_kubelet_certificate() {
  local work api
  work=$(mktemp -d)
  mkdir "$work/etcd"
  cp "$state/serving-ca.crt" "$work/etcd/ca.crt"
  cp "$state/serving-ca.key" "$work/etcd/ca.key"
  api=$(grep -m1 -o 'kubeadm\.k8s\.io/v1[a-z0-9]*' /kind/kubeadm.conf)
  cat >"$work/config" <<YAML
apiVersion: $api
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$1"}
nodeRegistration: {name: "$HOSTNAME", criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: $api
kind: ClusterConfiguration
kubernetesVersion: "$(</kind/version)"
certificatesDir: "$work"
etcd: {local: {serverCertSANs: ["${2:-$1}"]}}
YAML
  kubeadm init phase certs etcd-server --config "$work/config"
  cat "$work/etcd/server.crt" "$state/serving-ca.crt" >/var/lib/kubelet/pki/kubelet.crt
  cp "$work/etcd/server.key" /var/lib/kubelet/pki/kubelet.key
  rm -r "$work"
}

# The image's entrypoint has moved the manifests and the API server's certificate to the new
# address. That leaves etcd's certificates and the kubelet's. The record is written last, so a boot
# that is cut short does it all again.
follow_address() {
  [[ -e $state/addresses ]] || return 0
  local old new name pki
  mapfile -t old <"$state/addresses"
  mapfile -t new < <(addresses "${old[@]}")
  ((${#new[@]} == ${#old[@]})) || { echo "cannot find this node's addresses" >&2 && return 1; }
  [[ ${new[*]} != "${old[*]}" ]] || return 0
  echo "moved from ${old[*]} to ${new[*]}"
  pki=$(<"$state/certificates-dir")
  if [[ -e /etc/kubernetes/manifests/etcd.yaml && -e $pki/etcd/ca.key ]]; then
    for name in server peer; do
      rm -f "$pki/etcd/$name".{crt,key}
      kubeadm init phase certs "etcd-$name" --config /kind/kubeadm.conf
    done
  fi
  reissue_kubelet_certificate "${new[@]}"
  printf '%s\n' "${new[@]}" >"$state/addresses"
}
