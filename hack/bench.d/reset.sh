# shellcheck shell=bash
# The part of hack/bench that resets the project of prepared.sh after a test, and leases clusters.

work='' kindrs='' target=''
declare -a apps
resets=${RESETS:-50}

# millis PART TOOL METRIC COMMAND...
millis() {
  local start=${EPOCHREALTIME/./}
  "${@:4}" >"$work/log" 2>&1 || die "${*:4} failed: $(tail -n 30 "$work/log")"
  record "$1" "$2" "$3-ms" $(((${EPOCHREALTIME/./} - start) / 1000))
}

test_files() {
  jq --null-input --arg image "${apps[1]}" '
    def own($version; $kind; $name): {apiVersion: $version, kind: $kind, metadata: {name: $name, namespace: "test"}};
    {apiVersion: "v1", kind: "List", items: [
      own("v1"; "Namespace"; "test"),
      own("apiextensions.k8s.io/v1"; "CustomResourceDefinition"; "bits.other.test") + {spec: {
        group: "other.test", scope: "Namespaced", names: {kind: "Bit", plural: "bits"},
        versions: [{name: "v1", served: true, storage: true, schema: {openAPIV3Schema: {type: "object"}}}]}},
      own("admissionregistration.k8s.io/v1"; "ValidatingWebhookConfiguration"; "bits") + {webhooks: [{
        name: "bits.other.test", admissionReviewVersions: ["v1"], sideEffects: "None", clientConfig: {service: {namespace: "test", name: "app"}},
        rules: [{apiGroups: ["other.test"], apiVersions: ["v1"], resources: ["bits"], operations: ["UPDATE"]}]}]},
      own("v1"; "Service"; "app") + {spec: {type: "NodePort", clusterIP: "10.96.7.7", selector: {app: "app"}, ports: [{port: 443, nodePort: 30777}]}},
      own("apps/v1"; "Deployment"; "app") + {spec: {replicas: 3, selector: {matchLabels: {app: "app"}}, template: {
        metadata: {labels: {app: "app"}},
        spec: {terminationGracePeriodSeconds: 1, containers: [{name: "main", image: $image, imagePullPolicy: "Never", command: ["/busybox", "sleep", "4242"]}]}}}}]}' >"$work/test.json"
}

# create_many URL_PATH COUNT OBJECT
create_many() {
  api "../../$1?n=[1-$2]" --no-progress-meter --parallel --parallel-max 20 --retry 3 --retry-all-errors --json "$3" >/dev/null
}

run_test() {
  kubectl create --validate=false --filename "$work/test.json" >/dev/null
  api namespaces/default/configmaps/settings --request PATCH --header 'content-type: application/merge-patch+json' \
    --data '{"data": {"text": "edited"}}' >/dev/null
  kubectl rollout status --namespace test deployment/app >/dev/null
  create_many apis/other.test/v1/namespaces/test/bits 10 '{"apiVersion": "other.test/v1", "kind": "Bit", "metadata": {"generateName": "bit-"}}'
}

# record_size PART COUNT
record_size() {
  local bytes
  sleep 5
  bytes=$(docker exec bench-control-plane stat --format %s /var/lib/etcd/member/snap/db)
  record "$1" kindrs "after-$2-etcd-KiB" $((bytes / 1024))
  record "$1" kindrs "after-$2-MiB" "$(cluster_mebibytes)"
  record "$1" kindrs "after-$2-pod-directories" "$(docker exec bench-control-plane ls /var/lib/kubelet/pods | wc -l)"
}

# resets PART IMAGE CONTROL_PLANES WORKERS
resets() {
  local run count reset=("$kindrs" reset --name bench --yes) create=("$kindrs" create cluster --name bench --image "$2" --config "$work/reset.yaml")
  project_images
  project_files
  test_files
  echo '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"text": "first"}}' >"$work/settings.json"
  {
    config "$3" "$4" | sed 's|kind.x-k8s.io/v1alpha4|kindrs/v1alpha1|'
    sed -n '/^setup:/,$p' "$work/setup.yaml"
    echo '- manifests: settings.json'
  } >"$work/reset.yaml"
  if (($3 == 1)); then
    "${create[@]}" --quiet --cache
    "$kindrs" --quiet delete cluster --name bench
    millis "$1" kindrs cached-clone "${create[@]}" --cache
  else
    "${create[@]}" --quiet
  fi
  use_kubeconfig
  for ((run = 1; run <= resets; run++)); do
    run_test
    millis "$1" kindrs reset "${reset[@]}"
    ((run != 10 && run != resets)) || record_size "$1" $run
  done
  for run in 1 2 3; do
    run_test
    millis "$1" kindrs kubectl-delete kubectl delete namespace/test crd/bits.other.test validatingwebhookconfiguration/bits
    "${reset[@]}" --quiet
  done
  sleep 2
  for run in {1..20}; do
    millis "$1" kindrs unchanged "${reset[@]}"
    millis "$1" kindrs kubectl-get kubectl get namespaces
  done
  for count in 1000 10000; do
    (($3 == 1)) || break
    create_many api/v1/namespaces/default/configmaps $count '{"metadata": {"generateName": "many-"}, "data": {"a": "b"}}'
    millis "$1" kindrs "reset-$count-objects" "${reset[@]}"
  done
  "$kindrs" --quiet delete cluster --name bench
  remove_project
}

# Each program prints the milliseconds of 20 leases.
leases() {
  local home=$work/leases language call time
  mkdir -p "$home/bin" && ln -sf "$kindrs" "$home/bin/kindrs"
  "$kindrs" --quiet pool create bench --size 1 --image "$2"
  random_image kindrs-bench/small 10000000
  PIP_NO_INDEX=1 PIP_FIND_LINKS=$E2E_WHEELS hack/release wheel "$kindrs" "$home"
  pip --quiet install --root-user-action ignore --no-index --no-deps --prefix "$home/python" "$home"/*.whl
  rustc --edition 2024 -C panic=abort -o "$home/rust" -L "$target/release/deps" --extern "kindrs=$target/release/libkindrs.rlib" hack/bench.d/lease.rs
  for language in python go rust; do
    case $language in
      python) PYTHONPATH=$(echo "$home"/python/lib/*/site-packages) python3 clients/python/bench/leases.py ;;
      go) (cd clients/go && PATH=$home/bin:$PATH GOCACHE=$E2E_GOCACHE go test -run none -bench Lease -benchtime 1x | sed -n 's/^call //p') ;;
      rust) "$home/rust" "$2" ;;
    esac | while read -r call time; do record "$1" kindrs "$language-$call-ms" "$time"; done
  done
  docker rmi kindrs-bench/small >/dev/null
  "$kindrs" --quiet pool delete bench
}
