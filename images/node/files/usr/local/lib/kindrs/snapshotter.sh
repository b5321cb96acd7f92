# shellcheck shell=bash
# The entrypoint's choice of how containerd stores containers' files.

# overlay_works LOWER: tries a mount like those that containerd will make.
overlay_works() {
  local trial=/var/lib/containerd/trial options extra status=1
  mkdir -p $trial/{lower,upper,work,mount}
  options=lowerdir=$1,upperdir=$trial/upper,workdir=$trial/work
  if in_user_namespace; then options+=,userxattr; fi
  # Unless it is volatile (Linux 5.10), unmounting flushes the host's whole file system.
  for extra in ,volatile ''; do
    if mount -t overlay -o "$options$extra" overlay $trial/mount 2>/dev/null; then
      # Some file systems fail only at the first change.
      mkdir $trial/mount/written 2>/dev/null && status=0
      umount $trial/mount
      break
    fi
  done
  rm -rf $trial
  return $status
}

# Replaces the links to the preloaded snapshots with copies in the node's volume.
copy_snapshots() {
  local link
  for link in /var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs; do
    [[ -L $link ]] || continue
    cp --archive --no-target-directory "$link/" "$link.copy"
    rm "$link"
    mv "$link.copy" "$link"
  done
}

choose_snapshotter() {
  local name=${KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER:-}
  case $name in
    '' | overlayfs)
      overlay_works /usr/lib/kindrs/snapshots && return
      if overlay_works /var/lib/containerd/trial/lower; then
        log "copying the preloaded images, because the root file system cannot be an overlay's lower layer"
        copy_snapshots
        return
      fi
      [[ -z $name ]] || die "overlayfs does not work on this node's /var"
      ;;
    native) ;;
    *) die "this image has the snapshotters overlayfs and native, but not $name" ;;
  esac
  log "using the native snapshotter"
  sed -i -E "s/^(\s*snapshotter = )[\"']overlayfs[\"']/\1\"native\"/" /etc/containerd/config.toml
}
