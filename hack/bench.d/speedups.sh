# shellcheck shell=bash
# The part of hack/bench that measures each speed-up's gain: the time without it, less the time with all.

work='' runs='' kindrs=''

# The speed-ups that each workload is there for.
declare -A speedups_of=(
  [one]='prepared-images seed systemctl-stub timer-slack dropped-resets kubelet-restart early-scheduler piped-manager first-pods'
  [ha]='held-kubelets one-api-first'
  [setup]='preload host-volumes renamed-lock'
  [clone]='piped-api-server'
)

# measure_workload WORKLOAD IMAGE VARIANT
measure_workload() {
  # shellcheck disable=SC2034 # measure_cluster reads it.
  local part=speedups:$1:${2##*/} create=("$kindrs" create cluster --name bench --image "$2") idle_seconds=0
  case $1 in
    one) config 1 0 >"$work/config" && measure_cluster "$part" "$3" "$kindrs" "$2" 1 ;;
    ha) config 3 3 >"$work/config" && measure_cluster "$part" "$3" "$kindrs" "$2" 6 ;;
    setup) measure_project "$part" "$3" usable "${create[@]}" --config "$work/setup.yaml" ;;
    clone) measure_project "$part" "$3" usable "${create[@]}" --config "$work/setup.yaml" --cache ;;
  esac
}

# speedups [WORKLOAD...]: the variants take turns, so that a slow minute falls on all of them.
speedups() {
  local run workload image name
  (($#)) || set -- one ha setup clone
  if [[ $* == *setup* || $* == *clone* ]]; then project_images && project_files; fi
  for image in kindrs-bench/{node,contract}; do
    config 1 0 | "$kindrs" --quiet build cache --config - --image "$image"
    for workload; do
      [[ $workload != clone ]] || measure_workload clone "$image" saving
      for ((run = 0; run < runs; run++)); do
        measure_workload "$workload" "$image" all
        for name in ${speedups_of[$workload]}; do
          # Our image needs no preparing.
          [[ $name/$image != prepared-images/*node ]] || continue
          KINDRS_SPEEDUPS=-$name measure_workload "$workload" "$image" "$name"
        done
      done
      KINDRS_SPEEDUPS=none measure_workload "$workload" "$image" none
    done
  done
  remove_project
}

summarise_speedups() {
  echo $'| Workload and image | Without | Seconds | Gain |\n|---|---|---|---|'
  grep '^speedups:.* usable-s ' "$work/samples" | sort -k1,1 -k2,2 -k4,4g | awk "${statistics:?}"'
    { key = $1 " " $2; if (!(key in count)) rows[++total] = key; value[key, ++count[key]] = $4 }
    END {
      for (i = 1; i <= total; i++) {
        split(rows[i], words, " ")
        gain = median(rows[i]) - median(words[1] " all")
        printf "| %s | %s | %s | %.2f |\n", substr(words[1], 10), words[2], cell(rows[i]), gain
      }
    }'
}
