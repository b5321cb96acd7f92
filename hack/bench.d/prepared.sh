# shellcheck shell=bash
# The part of hack/bench that installs a project: by a script around kind, by `setup`, and from its cache.

work='' runs='' kindrs='' tools=()
apps=(kindrs-bench/app{0,1,2})

# Each has 100 MB. The first also holds the webhook, and the others a shell.
project_images() {
  local haproxy base=kindrs-bench/shell
  tar --create --directory "$(suite_root trixie)/usr/bin" busybox | docker import --change 'CMD ["/busybox"]' - $base >/dev/null
  haproxy=$(docker images --format '{{.Repository}}:{{.Tag}}' kindrs/haproxy | head -n 1)
  random_image "${apps[0]}" $((100000000 - $(docker inspect --format '{{.Size}}' "$haproxy"))) "$haproxy"
  random_image "${apps[1]}" 98000000 $base
  random_image "${apps[2]}" 98000000 $base
  docker rmi $base >/dev/null
}

# A pod's spec, for jq.
# shellcheck disable=SC2016
pod='def pod($n; $script): {containers: [{
  name: "main", image: "kindrs-bench/app\($n % 2 + 1)", imagePullPolicy: "Never", command: ["/busybox", "sh", "-c", $script]}]};'

project_files() {
  mkdir -p "$work/chart/templates"
  hack/webhook-manifest "${apps[0]}" >"$work/webhook.yaml"
  echo '{apiVersion: v2, name: web, version: 1.0.0}' >"$work/chart/Chart.yaml"
  jq --null-input --raw-output --compact-output "$pod"'
    def filled: .volumes = [{name: "data", persistentVolumeClaim: {claimName: "data"}}]
      | .initContainers = (pod(0; "[ -e /data/file ] || /busybox head -c 200000000 /dev/urandom >/data/file").containers
        | .[0] += {name: "fill", volumeMounts: [{name: "data", mountPath: "/data"}]});
    {apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: {name: "data"},
      spec: {accessModes: ["ReadWriteOnce"], resources: {requests: {storage: "200M"}}}},
    (range(20) as $n | {app: "app\($n)"} as $labels | "---", {
      apiVersion: "apps/v1", kind: "Deployment", metadata: {name: $labels.app},
      spec: {selector: {matchLabels: $labels}, template: {metadata: {labels: $labels},
        spec: (pod($n; "exec /busybox sleep 9999") | if $n == 0 then filled else . end)}}})' >"$work/chart/templates/all.yaml"
  jq --null-input "$pod"'{apiVersion: "batch/v1", kind: "Job", metadata: {name: "slow"},
    spec: {template: {spec: (pod(0; "/busybox sleep 60") | .restartPolicy = "Never")}}}' >"$work/job.json"

  config 1 0 >"$work/config"
  {
    sed 's|kind.x-k8s.io/v1alpha4|kindrs/v1alpha1|' "$work/config"
    printf '%s\n' 'setup:' "- images: [$(IFS=, && echo "${apps[*]}")]" '- manifests: webhook.yaml' '- chart: {name: web, source: chart}'
  } >"$work/setup.yaml"
  printf '%s\n' "$(<"$work/setup.yaml")" '- manifests: job.json' '- wait: {resource: job/slow, for: condition=Complete}' >"$work/slow.yaml"
  install /dev/stdin "$work/script" <<'SCRIPT'
#!/bin/bash
# usage: script KIND NODE_IMAGE IMAGE...
set -e
cd "$(dirname "$0")"
"$1" create cluster --name bench --config config --image "$2"
"$1" load docker-image --name bench "${@:3}"
kubectl apply --filename webhook.yaml
kubectl wait --for condition=Established crd/things.example.test
kubectl rollout status --namespace things deployment/webhook --timeout 5m
helm install web ./chart --wait
SCRIPT
}

# measure_project PART TOOL METRIC COMMAND...: also checks that the clock did not stop early.
measure_project() {
  local running
  measure_command "$@" >/dev/null
  running=$(docker exec bench-control-plane pgrep -cxf '/busybox sleep 9999')
  ((running == 20)) || die "$2 returned with $running of 20 Deployments running"
  echo '{"apiVersion": "example.test/v1", "kind": "Thing", "metadata": {"name": "a"}}' | kubectl create --filename - >/dev/null
  "$kindrs" --quiet delete cluster --name bench
}

# prepared PART IMAGE
prepared() {
  local run file create=("$kindrs" create cluster --name bench --image "$2" --config)
  project_images
  project_files
  "$kindrs" --quiet build cache --config "$work/config" --image "$2"
  for file in setup slow; do
    measure_project "$1" kindrs "$file-saving" "${create[@]}" "$work/$file.yaml" --cache
  done
  for ((run = 0; run < runs; run++)); do
    if [[ ${tools[*]} == *'kind '* ]]; then
      measure_project "$1" kind uncached "$work/script" "$(program kind 1)" "$2" "${apps[@]}"
      # The script has no cache, so it stands beside all of ours.
      record "$1" kind cached-s "$(tail -n 1 "$work/samples" | cut -d ' ' -f 4)"
    fi
    measure_project "$1" kindrs uncached "${create[@]}" "$work/setup.yaml"
    measure_project "$1" kindrs cached "${create[@]}" "$work/setup.yaml" --cache
    measure_project "$1" kindrs cached-with-job "${create[@]}" "$work/slow.yaml" --cache
  done
  remove_project
}

remove_project() {
  "$kindrs" get snapshots | sed -n /^setup-cache-/p | xargs --no-run-if-empty --max-args 1 "$kindrs" --quiet delete snapshot
  docker rmi "${apps[@]}" &>/dev/null || true
}
