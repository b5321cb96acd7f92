# shellcheck shell=bash
# The entrypoint's work on cgroups.

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# On v1 the engine mounts only the container's own cgroups. A namespace makes the paths in
# /proc/PID/cgroup agree with those mounts.
enter_cgroup_namespace() {
  local path
  while IFS=: read -r _ _ path; do
    if [[ $path != / ]]; then
      ! cgroup_v2 || die "needs a cgroup namespace of its own; start the container with --cgroupns=private"
      exec unshare --cgroup "$0" "$@"
    fi
  done </proc/self/cgroup
}

require_delegation() {
  local controller
  cgroup_v2 || return 0
  for controller in cpu memory pids; do
    [[ " $(</sys/fs/cgroup/cgroup.controllers) " == *" $controller "* ]] ||
      die "the $controller controller is not delegated to this user; set Delegate=yes for user@.service"
  done
}

# Runtimes disagree on whether they manage this controller. systemd would mount it again if it
# found it in /proc/cgroups; restore-proc-cgroups.service lifts the cover after that.
hide_misc_controller() {
  [[ $(</proc/cgroups) == *$'\nmisc\t'* ]] || return 0
  if [[ -e /sys/fs/cgroup/misc/tasks ]]; then umount /sys/fs/cgroup/misc; fi
  grep -v '^misc\b' /proc/cgroups >/run/proc-cgroups
  mount --bind /run/proc-cgroups /proc/cgroups
}

# The kubelet wants its root in every hierarchy. systemd removes empty cgroups, but cannot
# remove a mount point.
prepare_cgroup_v1() {
  local target type groups=() group setting
  hide_misc_controller
  mount --make-rprivate /sys/fs/cgroup
  while read -r _ target type _; do
    if [[ $type == cgroup && $target == /sys/fs/cgroup/* ]]; then
      groups+=("$target"/kubelet{,.slice})
    fi
  done </proc/self/mounts
  ((${#groups[@]})) || die "no cgroups are mounted under /sys/fs/cgroup"

  mkdir -p "${groups[@]}"
  for group in "${groups[@]}"; do
    # A new cpuset is empty, and no process can join it.
    for setting in "$group"/cpuset.{cpus,mems}; do
      [[ ! -e $setting ]] || echo "$(<"${group%/*}/${setting##*/}")" >"$setting"
    done
    echo "$group $group none bind"
  done >/run/cgroups.fstab
  mount --all --fstab /run/cgroups.fstab
}
