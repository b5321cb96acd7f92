# shellcheck shell=bash
# What an idle cluster costs, awake and asleep, and how soon it wakes.
# shellcheck disable=SC2154 # hack/bench sets the variables.

# measure_rest PART TOOL METRIC SECONDS: the containers' own share, as the machine's noise exceeds a sleeping cluster's.
measure_rest() {
  local labels=(io.x-k8s.kind.cluster=bench io.kindrs.helper=bench) seconds=$4 before
  used() { container_stats "${labels[@]}" | jq --slurp "map(.cpu_stats.cpu_usage.total_usage) | add / 1e6 / $seconds"; }
  before=$(used)
  sleep "$seconds"
  record "$1" "$2" "$3-millicores" "$(used)" "$before"
  record "$1" "$2" "$3-MiB" "$(container_stats "${labels[@]}" | mebibytes)"
}

# measure_answer PART METRIC COMMAND...
measure_answer() {
  local start=$EPOCHREALTIME
  "${@:3}" >/dev/null
  record "$1" kindrs "$2-ms" $(((${EPOCHREALTIME/./} - ${start/./}) / 1000))
}

# measure_wakes PART METRIC COMMAND...: the longer a sleep, the more timers are due at its end.
measure_wakes() {
  local seconds
  for seconds in 3 3 20 20 60; do
    "$kindrs" --quiet sleep cluster --name bench
    sleep $seconds
    measure_answer "$@"
  done
}

measure_deep_wakes() {
  "$kindrs" --quiet sleep cluster --name bench --deep
  record "$1" kindrs deep-MiB "$(container_stats io.x-k8s.kind.cluster=bench io.kindrs.helper=bench | mebibytes)"
  measure_answer "$1" deep-wake-all "$kindrs" exec --name bench -- true
  "$kindrs" --quiet sleep cluster --name bench --deep
  measure_answer "$1" deep-wake-kubectl kubectl get nodes
}

serve_a_page() {
  probe_pod "$(pause_image "$1")" |
    jq '.metadata.labels.app = "probe" | .spec.containers[0].command = ["/busybox", "httpd", "-f", "-p", "8080", "-h", "/etc"]' |
    kubectl create --filename - >/dev/null
  kubectl expose pod probe --port 8080 >/dev/null
  kubectl create ingress probe --rule 'localhost/*=probe:8080' >/dev/null
  patiently 0.2 curl --fail localhost:18080/hostname
}

# idle PART IMAGE CONTROL_PLANES WORKERS
idle() {
  local run create=(create cluster --name bench --config "$work/config" --image "$2")
  # An idle Go program collects its garbage this often.
  local gc_seconds=120
  config "$3" "$4" >"$work/config"
  for ((run = 0; run < runs; run++)); do
    if [[ " ${tools[*]} " == *" kind "* ]]; then
      measure_command "$1" kind create "$(program kind "$3")" "${create[@]}" --wait 5m
      sleep 30
      measure_rest "$1" kind awake $gc_seconds
      "$kindrs" --quiet delete cluster --name bench
    fi
    "$kindrs" --quiet build cache --config "$work/config" --image "$2"
    for _ in 1 2 3; do
      "$kindrs" --quiet delete cluster --name bench
      measure_command "$1" kindrs create "$kindrs" "${create[@]}"
    done
    sleep 30
    measure_rest "$1" kindrs awake $gc_seconds
    "$kindrs" --quiet sleep cluster --name bench
    measure_rest "$1" kindrs asleep 30
    measure_answer "$1" wake-kubectl kubectl get nodes
    for _ in 1 2 3; do measure_deep_wakes "$1"; done
    if ((run == 0)); then
      "$kindrs" --quiet apply --name bench --config "$work/config" --image "$2" --ingress 18080,18443 >/dev/null
      serve_a_page "$2"
      measure_wakes "$1" wake-kubectl kubectl get nodes
      measure_wakes "$1" wake-ingress curl --silent --fail localhost:18080/hostname
    fi
    "$kindrs" --quiet delete cluster --name bench
  done
}

# many PART IMAGE: twenty clusters, of which the last three stay awake.
many() {
  local number names=() labels=()
  for number in {1..20}; do
    names+=("bench$number") labels+=("io.x-k8s.kind.cluster=bench$number" "io.kindrs.helper=bench$number")
    "$kindrs" --quiet create cluster --name "bench$number" --image "$2"
    ((number > 17)) || "$kindrs" --quiet sleep cluster --name "bench$number" --deep
  done
  record "$1" kindrs all-MiB "$(container_stats "${labels[@]}" | mebibytes)"
  record "$1" kindrs inotify-instances "$(find /proc/[0-9]*/fd -lname anon_inode:inotify 2>/dev/null | wc -l)"
  record "$1" kindrs inotify-limit "$(</proc/sys/fs/inotify/max_user_instances)"
  for number in {1..20}; do
    measure_answer "$1" get-clusters "$kindrs" get clusters
    measure_answer "$1" status "$kindrs" status --name bench20
    measure_answer "$1" exec "$kindrs" exec --name bench20 -- true
  done
  measure_answer "$1" deep-wake-kubectl kubectl --context kind-bench1 get nodes
  "$kindrs" --quiet delete clusters "${names[@]}"
}
