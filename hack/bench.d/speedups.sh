# shellcheck shell=bash
# The part of hack/bench that measures each speed-up's gain.
#
# Each speed-up is off in half of the runs, and every pair meets equally often in each of its four
# combinations. So all runs count for each gain, which noise would hide in a few runs of each alone.

work='' kindrs=''

# Each workload's number of runs, and the speed-ups that it is there for: up to 4 in 8 runs, or 8 in 16.
declare -A workloads=(
  [one]='32 seed timer-slack dropped-resets kubelet-restart first-pods'
  [ha]='8 prepared-images held-kubelets one-api-first kubelet-restart'
  [setup]='8 preload host-volumes'
  [start]='16 early-kubelet'
  [start-ha]='8 timer-slack kept-addresses paused-kubelets dead-leases'
  [join]='4 joined-network'
  [upgrade]='4 replaced-components'
)
# A speed-up is off in the runs whose number shares an odd count of bits with its mask.
masks=(1 2 4 7 8 11 13 14)

# turned_off RUN SPEED-UP...: prints the value of KINDRS_SPEEDUPS.
turned_off() {
  local index bits
  for ((index = 2; index <= $#; index++)); do
    bits=$(($1 & masks[index - 2]))
    ((((bits ^ bits >> 1 ^ bits >> 2 ^ bits >> 3) & 1) == 0)) || printf -- '-%s,' "${!index}"
  done
}

# measure_workload WORKLOAD IMAGE LABEL
measure_workload() {
  # shellcheck disable=SC2034 # measure_cluster reads it.
  local part=speedups:$1:${2##*/} create=("$kindrs" create cluster --name bench --image "$2") idle_seconds=0
  case $1 in
    one) config 1 0 >"$work/config" && measure_cluster "$part" "$3" "$kindrs" "$2" 1 ;;
    ha) config 3 3 >"$work/config" && measure_cluster "$part" "$3" "$kindrs" "$2" 6 ;;
    setup) measure_project "$part" "$3" usable "${create[@]}" --config "$work/setup.yaml" ;;
    start*)
      "$kindrs" --quiet stop cluster --name bench
      measure_command "$part" "$3" usable "$kindrs" start cluster --name bench
      ;;
    join)
      "${create[@]}" --quiet
      measure_command "$part" "$3" usable "$kindrs" create node --name bench
      "$kindrs" --quiet delete cluster --name bench
      ;;
    upgrade) config 1 0 >"$work/config" && measure_upgrade "$part" "$3" usable "$2" ;;
  esac
}

# speedups [WORKLOAD...]
speedups() {
  local run count names workload image off
  (($#)) || set -- one ha setup start start-ha join upgrade
  if [[ $* == *setup* ]]; then project_images && project_files; fi
  for workload; do
    read -r count names <<<"${workloads[$workload]}"
    for image in kindrs-bench/{node,contract}; do
      config 1 0 | "$kindrs" --quiet build cache --config - --image "$image"
      if [[ $workload == start* ]]; then
        if [[ $workload == start ]]; then config 1 0; else config 3 3; fi |
          "$kindrs" --quiet create cluster --name bench --config - --image "$image"
      fi
      # A random order keeps a slow minute from falling on one speed-up.
      for run in $(shuf --input-range "1-$count"); do
        # shellcheck disable=SC2086 # A list of words.
        off=$(turned_off "$run" $names)
        KINDRS_SPEEDUPS=$off measure_workload "$workload" "$image" "off:$off"
      done
      "$kindrs" --quiet delete cluster --name bench
    done
  done
  remove_project
}

# A gain is the mean without a speed-up, less the mean with it. Its error is from what no gain explains.
summarise_speedups() {
  local workload image
  echo $'| Workload | Image | Speed-up | Gain, s | Standard error |\n|---|---|---|---|---|'
  for workload in "${!workloads[@]}"; do
    for image in node contract; do
      awk -v part="speedups:$workload:$image" -v row="$workload | $image" -v list="${workloads[$workload]#* }" '
        BEGIN { total = split(list, names, " ") }
        $1 == part && $2 ~ /^off:/ && $3 == "usable-s" {
          runs++; sum += $4; squares += $4 * $4
          for (i = 1; i <= total; i++) balance[i] += index($2, "-" names[i] ",") ? $4 : -$4
        }
        END {
          if (!runs) exit
          rest = squares - sum * sum / runs
          for (i = 1; i <= total; i++) rest -= balance[i] * balance[i] / runs
          error = 2 * sqrt(rest / (runs - total - 1) / runs)
          for (i = 1; i <= total; i++) printf "| %s | %s | %.2f | %.2f |\n", row, names[i], 2 * balance[i] / runs, error
        }' "$work/samples"
    done
  done
}
