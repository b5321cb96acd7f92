# shellcheck shell=bash
# Functions that delete a cluster through the engine's socket. `cluster` names it, and `thaw` is the script thaw-pods.
cluster='' thaw=''

# api METHOD PATH [OPTION...]
api() {
  curl --silent --show-error --fail --noproxy '*' --max-time 120 --unix-socket /run/engine.sock \
    --request "$1" "http://engine/$2" "${@:3}"
}

# list PATH LABEL [FILTER]: what has this label, with the cluster's name as its value.
list() { api GET "$1" --get --data all=1 --data-urlencode "filters={\"label\":[\"$2=$cluster\"]${3:+,$3}}"; }

# values FIELD: in the JSON on the input.
values() { grep --only-matching "\"$1\": *\"[^\"]*\"" | cut --delimiter '"' --fields 4; }

# remove_containers LABEL [FILTER]: succeeds only if there was none.
remove_containers() {
  local all id volume found=0 ids=()
  all=$(list containers/json "$@") || return
  for id in $(values Id <<<"$all"); do
    [[ $id != "$HOSTNAME"* ]] || continue
    found=1 ids+=("$id")
    api DELETE "containers/$id?force=1&v=1" &
  done
  # On cgroup v1, a node cannot end while one of its pods is frozen.
  while [[ -n $(jobs -r) && -d /freezer ]]; do
    sleep 0.3
    for id in "${ids[@]}"; do bash -c "$thaw" thaw-pods /freezer "$id"; done
  done
  wait
  for volume in $(values io.kindrs.volume <<<"$all"); do api DELETE "volumes/$volume"; done
  return $found
}

# A helper may hold a node's volume, and so may the container that a node has replaced.
sweep() {
  local found=0
  remove_containers io.kindrs.helper || found=1
  remove_containers io.x-k8s.kind.cluster '"name":["_replaced$"]' || found=1
  remove_containers io.x-k8s.kind.cluster || found=1
  return $found
}

# remove_volumes LABEL
remove_volumes() {
  local volume
  for volume in $(list volumes "$1" | values Name); do api DELETE "volumes/$volume"; done
}

leave() {
  api DELETE "containers/$HOSTNAME?force=1&v=1"
  exit
}
