# shellcheck shell=bash
# The clocks of hack/bench. They poll with curl, since kubectl would take processor time from the
# tool that is being measured.

work=''
idle_seconds=${IDLE:-10}

# The probing pod reads the same clock, so the delay of its status report counts against nobody.
now() { cut -d ' ' -f 1 /proc/uptime; }

# Of the whole machine, which takes in the engine and the nodes.
cpu_seconds() { awk -v hz="$(getconf CLK_TCK)" '/^cpu / { print ($2 + $3 + $4 + $7 + $8) / hz }' /proc/stat; }

# record PART TOOL METRIC VALUE [START]
record() {
  awk -v key="$1 $2 $3" -v value="$4" -v start="${5:-0}" 'BEGIN { print key, value - start }' |
    tee -a "$work/samples" >&2
}

use_kubeconfig() {
  local field
  for field in certificate-authority client-certificate client-key; do
    sed -n "s/^ *$field-data: //p" "$KUBECONFIG" | base64 --decode >"$work/$field"
  done
  server=$(sed -n 's|^ *server: .*https://||p' "$KUBECONFIG" | tr -d '"')
}

# api PATH [CURL ARGUMENTS...]
api() {
  curl --silent --fail --max-time 10 --cacert "$work/certificate-authority" \
    --cert "$work/client-certificate" --key "$work/client-key" --connect-to "::$server" "https://localhost/api/v1/$1" "${@:2}"
}

all_ready() {
  (($(api 'nodes?resourceVersion=0' | jq '[.items[].status.conditions[] | select(.type == "Ready" and .status == "True")] | length') == $1))
}

pause_image() { docker run --rm --entrypoint grep "$1" -oP 'sandbox_image = "\K[^"]+' /etc/containerd/config.toml; }

# Overlapping look-ups, so that one that hangs does not hide the moment at which DNS starts to work.
probe_pod() {
  # shellcheck disable=SC2016
  local script='i=0; while [ $((i += 1)) -le 3000 ]; do
    (/busybox timeout 2 /busybox nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null 2>&1 && /busybox cat /proc/uptime) &
    /busybox sleep 0.1; done'
  jq --null-input --arg script "$script" --arg image "$1" '{
    apiVersion: "v1", kind: "Pod", metadata: {name: "probe"},
    spec: {
      terminationGracePeriodSeconds: 0,
      volumes: [{name: "busybox", hostPath: {path: "/usr/local/bin/busybox"}}],
      containers: [{
        name: "probe", image: $image, imagePullPolicy: "Never", command: ["/busybox", "sh", "-c", $script],
        volumeMounts: [{name: "busybox", mountPath: "/busybox"}]
      }]
    }
  }'
}

resolved_at() { api namespaces/default/pods/probe/log | grep -Eo '^[0-9]+\.[0-9]+' >"$work/resolved"; }

# patiently PAUSE COMMAND...
patiently() {
  local end=$((SECONDS + 600))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < end)) || die "gave up on: ${*:2}"
    sleep "$1"
  done
}

# container_stats LABEL...: of the containers that have any of these.
container_stats() {
  local label id
  for label; do
    for id in $(docker ps --quiet --filter "label=$label"); do
      curl --silent --unix-socket "${DOCKER_HOST#unix://}" "http://localhost/containers/$id/stats?stream=false&one-shot=true"
    done
  done
}

mebibytes() { jq --slurp 'map(.memory_stats | .usage - (.stats | .total_inactive_file // .inactive_file)) | add / 1048576'; }

cluster_mebibytes() { container_stats io.x-k8s.kind.cluster=bench | mebibytes; }

# measure_command PART TOOL METRIC COMMAND...
measure_command() {
  local start
  sync
  start=$(now)
  /usr/bin/time --format %M --output "$work/peak" "${@:4}" &>"$work/log" ||
    die "${*:4} failed: $(tail -n 30 "$work/log")"
  record "$1" "$2" "$3-s" "$(now)" "$start"
  [[ $2 == kind ]] || record "$1" "$2" "$3-own-MiB" $(($(<"$work/peak") / 1024))
}

# measure_idle PART TOOL: waits, and then takes the processor's share over as long again.
measure_idle() {
  local cpu
  sleep "$idle_seconds"
  cpu=$(cpu_seconds)
  sleep "$idle_seconds"
  record "$1" "$2" idle-millicores "$(awk "BEGIN { print ($(cpu_seconds) - $cpu) / $idle_seconds * 1000 }")"
  record "$1" "$2" idle-MiB "$(cluster_mebibytes)"
}

# await_usable NODES: sets `usable` to the time at which the cluster became so.
await_usable() {
  use_kubeconfig
  # It is refused until the default ServiceAccount exists.
  patiently 0.1 api namespaces/default/pods --json "@$work/pod"
  patiently 0.25 all_ready "$1"
  usable=$(now)
  patiently 0.5 resolved_at
  usable=$(printf '%s\n' "$usable" "$(head -n 1 "$work/resolved")" | sort -n | tail -n 1)
  api namespaces/default/pods/probe --request DELETE >/dev/null
}

# measure_cluster PART TOOL PROGRAM IMAGE NODES: with the config in $work/config.
measure_cluster() {
  local part=$1 tool=$2 program=$3 start cpu
  probe_pod "$(pause_image "$4")" >"$work/pod"
  sync
  start=$(now) cpu=$(cpu_seconds)
  measure_command "$part" "$tool" returned "$program" create cluster --name bench --config "$work/config" --image "$4"
  await_usable "$5"
  record "$part" "$tool" usable-s "$usable" "$start"
  record "$part" "$tool" cpu-s "$(cpu_seconds)" "$cpu"
  # A first create leaves the cache filling, so its cluster is not alone yet.
  [[ $tool == first || $idle_seconds == 0 ]] || measure_idle "$part" "$tool"
  measure_command "$part" "$tool" delete "$program" delete cluster --name bench
}

# Prints a Markdown table: the median and range of each tool, and kind's median over ours. The tool
# `first` is kindrs with an empty cache.
summarise() {
  grep -v ^speedups: "$work/samples" | sort -k1,1 -k3,3 -k2,2 -k4,4g | awk '
    function median(key, n) { n = count[key]; return (value[key, int((n + 1) / 2)] + value[key, int(n / 2) + 1]) / 2 }
    function cell(key) {
      if (!(key in count)) return ""
      return sprintf("%.4g (%.4g-%.4g, n=%d)", median(key), value[key, 1], value[key, count[key]], count[key])
    }
    function ratio(row, tool) {
      return (row "kind") in count && (row tool) in count ? sprintf("%.2f", median(row "kind") / median(row tool)) : ""
    }
    { row = $1 " | " $3; if (!(row in seen)) rows[seen[row] = ++total] = row; value[row $2, ++count[row $2]] = $4 }
    END {
      print "| Part | Measure | kind | kindrs, first | kind / first | kindrs | kind / kindrs |\n|---|---|---|---|---|---|---|"
      for (i = 1; i <= total; i++) {
        row = rows[i]
        printf "| %s | %s | %s | %s | %s | %s |\n", row, cell(row "kind"), cell(row "first"), ratio(row, "first"),
          cell(row "kindrs"), ratio(row, "kindrs")
      }
    }'
}
