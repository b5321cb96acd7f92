# shellcheck shell=bash
# The engine copies an image's /var into the volume of every node. So containerd's root holds only
# its databases and links, and the data that they describe stays in the image, shared by all nodes.

# import_images ROOT: imports, unpacks and pins the assembled images in a containerd of its own.
import_images() {
  local daemon ids name id diff ref mount
  export CONTAINERD_NAMESPACE=k8s.io CONTAINERD_ADDRESS=/stage/run/containerd.sock CONTAINERD_SNAPSHOTTER=overlayfs
  printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >/stage/containerd.toml
  containerd --config /stage/containerd.toml --root "$1" --state /stage/run --address $CONTAINERD_ADDRESS \
    &>/stage/containerd.log &
  daemon=$!
  for _ in {1..1200}; do
    [[ ! -S $CONTAINERD_ADDRESS && -d /proc/$daemon ]] || break
    sleep 0.1
  done
  ctr version >/dev/null || die "containerd did not start: $(tail -n 5 /stage/containerd.log)"

  for ids in /stage/roots/*.ids; do
    read -r name id diff <"$ids"
    archive "${ids%.ids}.oci" | ctr images import --local - >/dev/null
    # The second name and the first label are what the CRI plugin would add on each node.
    ctr images tag --local "$name" "$id" >/dev/null
    for ref in "$name" "$id"; do
      ctr images label "$ref" io.cri-containerd.image=managed io.cri-containerd.pinned=pinned >/dev/null
    done
    # Only a mount tells which directory holds a snapshot.
    mount=$(ctr snapshots prepare --target /probe probe "sha256:$diff")
    ctr snapshots delete probe
    [[ $mount =~ lowerdir=([^,[:space:]]+) ]] || die "cannot find the snapshot of $name in: $mount"
    echo "$diff ${BASH_REMATCH[1]}" >>/stage/snapshots
  done
  kill $daemon
  wait $daemon
}

# share PATH PLACE: moves PATH and leaves a link behind.
share() {
  mv "$1" "$2"
  ln -s "$2" "$1"
}

preload_images() {
  local root=/stage/containerd store=/usr/lib/kindrs diff path
  import_images $root
  mkdir -p $store/{blobs,snapshots}
  for path in "$root"/io.containerd.content.v1.content/blobs/sha256/*; do
    share "$path" "$store/blobs/${path##*/}"
  done
  while read -r diff path; do
    share "$path" "$store/snapshots/$diff"
  done </stage/snapshots

  install -d -m 711 /var/lib/containerd
  mv $root/io.containerd.{content.v1.content,metadata.v1.bolt,snapshotter.v1.overlayfs} /var/lib/containerd/
}
