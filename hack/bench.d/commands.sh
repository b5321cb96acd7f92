# shellcheck shell=bash disable=SC2154 # hack/bench sets the variables.
# The part of hack/bench that times each command, beside kind where that has one.

pods=${PODS:-0}

# Each pod is the probing pod, asleep.
add_pods() {
  local inside=(docker exec --interactive bench-control-plane kubectl)
  jq --argjson pods "$pods" '{apiVersion: "apps/v1", kind: "Deployment", metadata: {name: "many"}, spec: {
    replicas: $pods, selector: {matchLabels: {app: "many"}}, template: {metadata: {labels: {app: "many"}},
    spec: (.spec | .containers[0].command[3] = "exec /busybox sleep 9999")}}}' "$work/pod" | "${inside[@]}" create --filename - >/dev/null
  "${inside[@]}" rollout status deployment many --timeout 10m >/dev/null
}

# timed METRIC WORDS...: a command of `program`, on the cluster.
timed() { KIND_CLUSTER_NAME=bench measure_command "$part" "$tool" "$1" "$program" "${@:2}"; }

# until_usable METRIC COMMAND...
until_usable() {
  local start
  sync
  start=$(now)
  measure_command "$part" "$tool" "$1-returned" "${@:2}"
  await_usable "$nodes"
  record "$part" "$tool" "$1-usable-s" "$usable" "$start"
}

shared_commands() {
  timed get-clusters get clusters
  timed get-nodes get nodes
  timed get-kubeconfig get kubeconfig
  timed export-kubeconfig export kubeconfig
  timed load load docker-image kindrs-bench/small
  timed export-logs export logs "$work/logs"
  rm -r "$work/logs"
}

kinds_commands() {
  local containers
  mapfile -t containers < <(docker ps --quiet --filter label=io.x-k8s.kind.cluster=bench)
  measure_command "$part" kind exec docker exec bench-control-plane true
  measure_command "$part" kind stop docker stop "${containers[@]}"
  if ((planes == 1)); then
    until_usable start docker start "${containers[@]}"
  else
    # kind's control planes know each other by address, so several seldom come back. Both tools have to delete running nodes.
    docker start "${containers[@]}" >/dev/null
  fi
}

own_commands() {
  timed exec exec -- true
  timed status status
  timed get-images get images
  timed apply apply --config "$work/config" --image "$image"
  timed create-port create port 18099:svc/kubernetes
  timed delete-port delete port 18099
  timed create-baseline create baseline
  timed reset reset --yes
  timed stop stop cluster
  until_usable start "$kindrs" start cluster --name bench
  until_usable restart "$kindrs" restart cluster --name bench
  timed create-node create node
  timed delete-node delete node "$("$kindrs" get nodes --name bench | grep worker | sort --version-sort | tail -n 1)"
  timed create-snapshot create snapshot bench
  timed restore-over restore snapshot bench
  "$kindrs" --quiet delete cluster --name bench
  timed restore restore snapshot bench
  "$kindrs" --quiet delete cluster --name bench
  timed clone create cluster --from-snapshot bench
  timed delete-snapshot delete snapshot bench
}

# describe IMAGE CONTROL_PLANES WORKERS: writes the cluster's config and its probing pod, and fills the cache for it.
describe() {
  config "$2" "$3" >"$work/config"
  probe_pod "$(pause_image "$1")" >"$work/pod"
  "$kindrs" --quiet build cache --config "$work/config" --image "$1"
}

# commands PART IMAGE CONTROL_PLANES WORKERS
commands() {
  local part=$1 image=$2 planes=$3 nodes=$(($3 + $4)) run tool program
  describe "${@:2}"
  random_image kindrs-bench/small 10000000
  for ((run = 0; run < runs; run++)); do
    for tool in "${tools[@]}"; do
      program=$(program "$tool" "$planes")
      until_usable create "$program" create cluster --name bench --config "$work/config" --image "$image"
      ((pods == 0)) || add_pods
      shared_commands
      if [[ $tool == kind ]]; then kinds_commands; else own_commands; fi
      timed delete delete cluster
    done
  done
  docker rmi kindrs-bench/small >/dev/null
}

# stalls PART IMAGE CONTROL_PLANES WORKERS: enough runs to show a rare wait.
stalls() {
  local part=$1 tool=kindrs nodes=$(($3 + $4))
  describe "${@:2}"
  for _ in {1..20}; do
    until_usable create "$kindrs" create cluster --name bench --config "$work/config" --image "$2"
    "$kindrs" --quiet stop cluster --name bench
    until_usable start "$kindrs" start cluster --name bench
    until_usable restart "$kindrs" restart cluster --name bench
    "$kindrs" --quiet delete cluster --name bench
  done
}

# measure_upgrade PART TOOL METRIC IMAGE: from the older image of that kind, with the nodes of the last `config`.
measure_upgrade() {
  measure_command "$1" "$2" create "$kindrs" create cluster --name bench --config "$work/config" --image "$4-older"
  measure_command "$1" "$2" "$3" "$kindrs" upgrade cluster --name bench --image "$4"
  "$kindrs" --quiet delete cluster --name bench
}

# upgrades PART IMAGE
upgrades() {
  local run
  config 3 3 >"$work/config"
  "$kindrs" --quiet build cache --config "$work/config" --image "$2-older"
  for ((run = 0; run < runs; run++)); do measure_upgrade "$1" kindrs upgrade "$2"; done
}
