# shellcheck shell=bash
# The kubelet asks for images through a socket of ours. So the agent can take that over at the first load, and the
# kubelet need not restart, which would make its pods unready.

state=/kind/kindrs
agent=/usr/local/lib/kindrs-agent/run
relay=/lib/systemd/systemd-socket-proxyd

# A later kubelet may refuse the flag, and the user may have another image service.
relays_images() {
  local minor config=/var/lib/kubelet/config.yaml
  IFS=. read -r _ minor _ <<<"$(</kind/version)"
  ((minor <= 37)) && [[ -x $relay ]] && [[ ! -e $config || ! $(<$config) =~ imageServiceEndpoint:\ \"?[/a-z] ]]
}

# Gives the next kubelet kubeadm's flags, with ours before them.
point_kubelet() {
  local flags=/var/lib/kubelet/kubeadm-flags.env text=''
  [[ ! -e $flags ]] || ! relays_images || text=$(<$flags)
  echo "${text/KUBELET_KUBEADM_ARGS=\"/KUBELET_KUBEADM_ARGS=\"--image-service-endpoint=unix:///run/kindrs@images.sock }" >/run/kindrs-kubelet
}

images() {
  [[ ! -e $state/serves-loaded || ! -x $agent ]] || exec $agent images <&3
  exec $relay /run/containerd/containerd.sock
}
