# shellcheck shell=bash
# Looks after a node's kubelet.

state=/kind/kindrs
kubelet_login=/etc/kubernetes/kubelet.conf

# Has the next kubelet start only its static pods, by giving it a proxy that is not there. One that waits for
# the API goes wrong in three ways: HAProxy accepts and closes its connections, and it starts no pod for 20
# seconds; it sees its pods before the Services, and their start waits 10; or it is replaced while it makes a
# sandbox, which then has to be made again.
offline() { printf '%s\n' HTTPS_PROXY=http://127.0.0.1:1 NO_PROXY=none.invalid >/run/kindrs-offline; }

# kubelet_started PID: src/speedups/paused_kubelets.rs says why.
kubelet_started() {
  if [[ -e /run/kindrs-offline && -e /run/kindrs-pause-kubelet ]] && ! compgen -G '/etc/kubernetes/manifests/*' >/dev/null; then
    kill -STOP "$1" || true
  fi
  rm -f /run/kindrs-{offline,pause-kubelet}
}

# Any answer but a refusal will do where the kubelet has another kind of credential.
api_serves_kubelet() {
  local server pem=/var/lib/kubelet/pki/kubelet-client-current.pem options=()
  server=$(grep -som1 'https://[^" ]*' $kubelet_login) || return 0
  [[ ! -e $pem ]] || options=(--fail --cert "$pem")
  curl --silent --insecure --globoff --noproxy '*' --connect-timeout 5 --max-time 20 "${options[@]}" \
    --output /dev/null "$server/api/v1/services?limit=1&resourceVersion=0"
}

connect_kubelet() {
  rm -f /run/kindrs-offline
  systemctl try-restart kubelet
}

online() {
  local limit=0
  if [[ -x $state/early-kubelet ]] && $state/early-kubelet; then
    connect_kubelet
    # Its handshakes wait for ten seconds.
    limit=$((SECONDS + 8))
  fi
  until api_serves_kubelet || ((SECONDS > 120)); do sleep 0.2; done
  ((SECONDS < limit)) || connect_kubelet
}

# A clone's node learns only after its boot whether it reaches the API through HAProxy.
online_as_clone() {
  until [[ -s $kubelet_login ]] || ((SECONDS > 120)); do sleep 0.05; done
  if grep -qsF "https://$HOSTNAME:" $kubelet_login; then connect_kubelet; else online; fi
}

# A node that has had pods may boot before its API.
renew_kubelet() {
  [[ ! -e $state/hold && -e /var/lib/kubelet/pods ]] || return 0
  offline
  if [[ -s $state/unfinished && ! -s $kubelet_login ]]; then online_as_clone & else online & fi
}

# The kubelet sees the whole host, so what lies beyond this node's limits is reserved for the system.
# That is worked out at each start, because a kubelet refuses to reserve more than the host has now.
reserve() {
  local flags=/var/lib/kubelet/kubeadm-flags.env millicores=0 bytes=0 kilobytes spare was='' now='' text
  [[ ! -e $state/limits ]] || read -r millicores bytes <"$state/limits"
  [[ ! -e $state/reserved ]] || was=$(<"$state/reserved")
  if ((millicores)); then
    spare=$(($(grep -c ^processor /proc/cpuinfo) * 1000 - millicores))
    now+=" --system-reserved=cpu=$((spare > 0 ? spare : 0))m"
  fi
  if ((bytes)); then
    read -r _ kilobytes _ </proc/meminfo
    spare=$((kilobytes * 1024 - bytes))
    now+=" --system-reserved=memory=$((spare > 0 ? spare : 0))"
  fi
  [[ -n $was$now && -e $flags ]] || return 0
  text=$(<$flags)
  text=${text%\"}
  echo "${text%"$was"}$now\"" >$flags
  printf %s "$now" >"$state/reserved"
}

# On cgroup v1, runc freezes a container while it sets it up. If the kubelet or containerd ends just then, runc
# is killed, and the container could never be removed.
thaw() (
  shopt -s globstar nullglob
  for file in /sys/fs/cgroup/freezer/*/**/freezer.state; do
    read -r value <"$file" && [[ $value != THAWED ]] && echo THAWED >"$file"
  done 2>/dev/null || true
)

# If containerd ends while it removes a container, an empty cgroup stays, for which a starting kubelet's cAdvisor
# waits three seconds. The kernel removes none that has a process.
remove_empty_cgroups() {
  rmdir /sys/fs/cgroup/{,*/}kubelet.slice/*/{,*/}*/cri-containerd-*.scope 2>/dev/null || true
}
