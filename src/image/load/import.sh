#!/usr/bin/env bash
# Runs in a node: imports the OCI archive on stdin. That may lack layers that are unpacked already,
# or that kindrs copies into the stage before it writes to stdin.
#
# Most of the time of an ordinary import goes into passing layers through containerd's API. So large
# ones are linked into its blob directory first. An ingest of a blob that is there only records it;
# where containerd does not see the link, the same ingest copies the file.
set -euo pipefail
root=$1 snapshotter=$2 stage=$1/$3
export CONTAINERD_NAMESPACE=k8s.io

trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage"
tar -xf - -C "$stage"
# Without it, kindrs was interrupted, and a layer may be cut short.
[[ -e $stage/index.json ]]

blobs=$root/io.containerd.content.v1.content/blobs/sha256
mkdir -p "$blobs"
for blob in "$stage"/blobs/sha256/*; do
  size=$(stat -c %s "$blob") hex=${blob##*/}
  ((size > 4 << 20)) || continue
  ln "$blob" "$blobs/" 2>/dev/null || true
  ctr content ingest --expected-digest "sha256:$hex" --expected-size "$size" "${stage##*/}-$hex" <"$blob"
  rm "$blob"
done

tar -cf "$stage/rest.tar" -C "$stage" oci-layout index.json blobs
ctr images import --local --all-platforms --snapshotter "$snapshotter" "$stage/rest.tar"
