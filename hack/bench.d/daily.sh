# shellcheck shell=bash disable=SC2154 # hack/bench sets the variables.
# The parts of hack/bench about a day's work with a cluster.

# A web server with 100 MB beside it.
server_image() {
  mkdir -p "$work/root"
  cp "$(suite_root trixie)/usr/bin/busybox" "$work/root/"
  head --bytes 100000000 /dev/urandom >"$work/root/data"
  tar --create --directory "$work/root" . |
    docker import --change 'CMD ["/busybox", "httpd", "-f", "-p", "8080", "-h", "/www"]' - kindrs-bench/server >/dev/null
  rm -r "$work/root"
}

# build_page TEXT
build_page() {
  mkdir -p "$work/app"
  echo "$1" >"$work/app/page"
  printf '%s\n' 'FROM kindrs-bench/server' 'COPY page /www/index.html' >"$work/app/Dockerfile"
  docker build --quiet --tag kindrs-bench/app:dev "$work/app" &>/dev/null
}

shows() { [[ $(curl --silent --max-time 1 http://app.localhost) == "$1" ]]; }

# daily_loop PART IMAGE
daily_loop() {
  local run start inside=(docker exec bench-control-plane kubectl)
  local load=("$kindrs" load docker-image --name bench kindrs-bench/app:dev)
  server_image
  "$kindrs" --quiet build cache --image "$2"
  for ((run = 0; run < runs; run++)); do
    "$kindrs" --quiet delete cluster --name bench
    measure_command "$1" kindrs create "$kindrs" create cluster --name bench --image "$2" --ingress
  done
  build_page first
  "${load[@]}" --quiet
  {
    "${inside[@]}" create deployment app --image kindrs-bench/app:dev
    "${inside[@]}" expose deployment app --port 8080
    "${inside[@]}" create ingress app --rule 'app.localhost/*=app:8080'
  } >/dev/null
  patiently 0.2 shows first
  for ((run = 0; run < runs; run++)); do
    sleep 2
    build_page "text $run"
    sync
    start=$(now)
    measure_command "$1" kindrs restart "${load[@]}" --restart
    patiently 0.02 shows "text $run"
    record "$1" kindrs new-text-s "$(now)" "$start"
  done
  "$kindrs" --quiet delete cluster --name bench
  docker rmi kindrs-bench/{app:dev,server} >/dev/null
}

have_addresses() { (($(api namespaces/default/services | jq '[.items[].status.loadBalancer.ingress[]?.ip] | unique | length') == $1)); }

# balancers PART IMAGE: the clock starts before the first Service is sent.
balancers() {
  local run start inside=(docker exec --interactive bench-control-plane kubectl)
  config 1 2 >"$work/config"
  jq --null-input '{apiVersion: "v1", kind: "List", items: [range(50) | {
    apiVersion: "v1", kind: "Service", metadata: {name: "many\(.)"},
    spec: {type: "LoadBalancer", selector: {app: "none"}, ports: [{port: 80}]}}]}' >"$work/services"
  "$kindrs" --quiet create cluster --name bench --config "$work/config" --image "$2" --load-balancer
  use_kubeconfig
  for ((run = 0; run < runs; run++)); do
    start=$(now)
    "${inside[@]}" create --filename - <"$work/services" >/dev/null
    patiently 0.1 have_addresses 50
    record "$1" kindrs fifty-addresses-s "$(now)" "$start"
    "${inside[@]}" delete --wait=false --filename - <"$work/services" >/dev/null
    patiently 0.5 have_addresses 0
    sleep 5
  done
  "$kindrs" --quiet delete cluster --name bench
}

# From a node, which reaches a Service as a pod does, with no program of its own to start.
# timed_calls URL FORMAT: prints curl's figure for each URL of the pattern.
timed_calls() { docker exec bench-control-plane curl --silent --fail --output /dev/null --write-out "%{$2}\n" "$1"; }

median_ms() { sort --numeric-sort | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] * 1000 }'; }

# exposure PART IMAGE: the same server on the host, reached directly and through `expose`.
exposure() {
  local run server exposer way url
  mkdir -p "$work/www"
  echo small >"$work/www/small"
  truncate --size 1G "$work/www/large"
  "$(suite_root trixie)/usr/bin/busybox" httpd -f -p 18099 -h "$work/www" &
  server=$!
  "$kindrs" --quiet create cluster --name bench --image "$2"
  for ((run = 0; run < runs; run++)); do
    measure_command "$1" kindrs start-and-end "$kindrs" expose --name bench host:80 --to 18099 -- true
    "$kindrs" expose --name bench host:80 --to 18099 2>"$work/said" &
    exposer=$!
    patiently 0.02 grep 'leads to' "$work/said"
    for way in direct exposed; do
      url=http://host.docker.internal:18099
      [[ $way == direct ]] || url=http://$(docker exec bench-control-plane kubectl get service host --output 'jsonpath={.spec.clusterIP}')
      record "$1" kindrs "$way-request-ms" "$(timed_calls "$url/small?[1-500]" time_total | median_ms)"
      record "$1" kindrs "$way-MB-per-s" $(($(timed_calls "$url/large" speed_download) / 1000000))
    done
    kill $exposer
    wait $exposer
  done
  kill $server
  "$kindrs" --quiet delete cluster --name bench
}
