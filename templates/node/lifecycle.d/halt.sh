# shellcheck shell=bash
# Ends a node's pods as it halts.

# end TENTHS PID...: asks the processes to end, and kills those still there after TENTHS of a second.
end() {
  local tries=$1
  shift
  (($#)) || return 0
  kill -TERM "$@" 2>/dev/null || true
  # `kill -0` succeeds while any one of them is left.
  while ((tries-- > 0)) && kill -0 "$@" 2>/dev/null; do sleep 0.1; done
  kill -KILL "$@" 2>/dev/null || true
}

# systemd would wait far longer for pods and their shims than the ten seconds that the engine allows
# when its host shuts down. A command of kindrs has ended the user's pods before this.
end_pods() {
  local pid name pods=() servers=() etcd=() shims
  # containerd could list them too, but takes seconds for that on a busy node.
  shims=$(pgrep -d , '^containerd-shim') || return 0
  while read -r pid name; do
    case $name in
      etcd) etcd+=("$pid") ;;
      coredns | kube-apiserver) servers+=("$pid") ;;
      *) pods+=("$pid") ;;
    esac
  done < <(pgrep -l -P "$shims")
  end 30 "${pods[@]}"
  # These keep nothing, and would only wait for their clients to go.
  end 3 "${servers[@]}"
  end 15 "${etcd[@]}"
  mapfile -t shims < <(pgrep '^containerd-shim')
  end 0 "${shims[@]}"
}
