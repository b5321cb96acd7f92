# shellcheck shell=bash
# Looks after a node's kubelet.

state=/kind/kindrs

api_answers() {
  local server
  server=$(grep -som1 'https://[^" ]*' /etc/kubernetes/kubelet.conf) || return
  curl --silent --insecure --globoff --noproxy '*' --max-time 20 --output /dev/null "$server/livez"
}

# While the API is down, each of a kubelet's watches backs off on its own. If it then sees its earlier pods
# before the Services, their start fails and waits ten seconds. So a new one takes over when the API is back.
renew_kubelet() {
  [[ ! -e $state/hold && -e /var/lib/kubelet/pods ]] || return 0
  ! api_answers || return 0
  until api_answers; do
    ((SECONDS < 120)) || return 0
    sleep 0.5
  done
  systemctl try-restart kubelet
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
