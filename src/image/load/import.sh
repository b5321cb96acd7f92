#!/usr/bin/env bash
# Runs in a node: imports the OCI archive on stdin, which may lack layers that are unpacked already.
#
# Most of the time of an ordinary import goes into passing layers through containerd's API. So large
# ones are linked into its blob directory first. An ingest of a blob that is there only records it;
# where containerd does not see the link, the same ingest copies the file.
set -euo pipefail
root=$1 snapshotter=$2
export CONTAINERD_NAMESPACE=k8s.io

stage=$(mktemp -d "$root/kindrs-load.XXXXXX")
trap 'rm -rf "$stage"' EXIT
tar -xf - -C "$stage"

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
