# shellcheck shell=bash
# The images that a node preloads. Each has one layer, and is written as an OCI layout.

# put_blob LAYOUT MEDIA_TYPE FILE: moves a file into a layout, and prints its descriptor's fields.
put_blob() {
  local digest size
  digest=$(sha256 "$3")
  size=$(stat --format %s "$3")
  mv "$3" "$1/blobs/sha256/$digest"
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$2" "$digest" "$size"
}

# OpenSSL uses the processor's SHA instructions.
sha256() { openssl dgst -sha256 -r "$1" | cut -d ' ' -f 1; }

# seal ROOT NAME CONFIG: turns ROOT into the layout ROOT.oci. CONFIG holds JSON fields.
seal() {
  local root=$1 name=$2 settings=$3 layout=$1.oci diff layer config manifest
  mkdir -p "$layout/blobs/sha256"
  archive "$root" >"$root.tar"
  diff=$(sha256 "$root.tar")
  zstd --quiet --rm "$root.tar"
  layer=$(put_blob "$layout" layer.v1.tar+zstd "$root.tar.zst")

  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=%s"],%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    "$settings" "$diff" >"$root.json"
  echo "$name sha256:$(sha256 "$root.json") $diff" >"$root.ids"
  config=$(put_blob "$layout" config.v1+json "$root.json")

  printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{%s},"layers":[{%s}]}' \
    "$config" "$layer" >"$root.json"
  manifest=$(put_blob "$layout" manifest.v1+json "$root.json")
  printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"io.containerd.image.name":"%s"}}]}' \
    "$manifest" "$name" >"$layout/index.json"
  echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
  rm -r "$root"
}

# extract_program NAME: takes a component's program out of its image archive.
extract_program() {
  local dir=/stage/extracted/$1 blob
  mkdir -p "$dir/image" "$dir/root"
  tar --extract --file "/stage/bin/$1.tar" --directory "$dir/image"
  while read -r blob; do
    # Only one blob is a layer that holds it.
    tar --extract --file "$blob" --directory "$dir/root" --no-anchored "usr/local/bin/$1" 2>/dev/null || true
  done < <(find "$dir/image" -type f)
  [[ -f $dir/root/usr/local/bin/$1 ]] || die "$1.tar does not hold /usr/local/bin/$1"
  install "$dir/root/usr/local/bin/$1" /stage/bin/
}

add_nft() {
  add_programs "$1" /usr/sbin/nft
  add_files "$1" /etc/protocols /etc/services
}

# kubernetes_image ROOT COMPONENT VERSION
kubernetes_image() {
  [[ -e /stage/bin/$2 ]] || extract_program "$2"
  add_staged "$1" "$2" "/usr/local/bin/$2"
  add_files "$1" /etc/ssl/certs/ca-certificates.crt
  chroot "$1" "/usr/local/bin/$2" --version >/dev/null || die "$2 does not run in its image"
  # A tag cannot hold a plus sign; kubeadm makes the same replacement.
  seal "$1" "registry.k8s.io/$2:${3//+/_}" "\"Cmd\":[\"/usr/local/bin/$2\"]"
}

proxy_image() {
  local extensions=(/usr/lib/*/xtables) name
  add_nft "$1"
  add_programs "$1" /usr/sbin/{conntrack,ipset,modprobe,xtables-nft-multi} /usr/bin/sh
  add_files "$1" "${extensions[0]}"
  add_libraries "$1" "${extensions[0]}"/*.so
  for name in ip{,6}tables{,-save,-restore}; do
    ln -s xtables-nft-multi "$1/usr/sbin/$name"
  done
  kubernetes_image "$1" kube-proxy "$2"
}

etcd_image() {
  local version
  version=$(etcd --version | sed -n 's/^etcd Version: //p')
  add_libraries "$1" /usr/bin/etcd{,ctl,utl}
  cp /usr/bin/etcd{,ctl,utl} "$1/usr/local/bin/"
  seal "$1" "registry.k8s.io/etcd:$version-0" '"Cmd":["etcd"]'
}

coredns_image() {
  local version
  version=$(/stage/bin/coredns -version | sed -n 's/^CoreDNS-//p')
  add_staged "$1" coredns /coredns
  add_files "$1" /etc/ssl/certs/ca-certificates.crt
  seal "$1" "registry.k8s.io/coredns/coredns:v$version" '"Entrypoint":["/coredns"],"User":"65532:65532"'
}

# pause_image ROOT NAME
pause_image() {
  add_libraries "$1" /usr/bin/catatonit
  cp /usr/bin/catatonit "$1/pause"
  seal "$1" "$2" '"Entrypoint":["/pause","-P"],"User":"65535:65535"'
}

# The agent keeps the loader and libraries of the host that built it apart from those of nft,
# because either C library may be the newer one.
agent_image() {
  local home=/usr/lib/kindrs
  add_nft "$1"
  add_programs "$1" /usr/bin/ip
  mv /stage/agent "$1$home"
  if [[ -e $1$home/loader ]]; then
    add_programs "$1" /usr/bin/sh
    printf '#!/bin/sh\nexec %s/loader --library-path %s %s/kindrs "$@"\n' $home $home $home >"$1/usr/bin/kindrs"
    chmod 755 "$1/usr/bin/kindrs"
  else
    add_libraries "$1" "$1$home/kindrs"
    mv "$1$home/kindrs" "$1/usr/bin/"
  fi
  chroot "$1" /usr/bin/kindrs agent network --help >/dev/null ||
    die "the agent does not run in the image; name a Linux build of kindrs with --agent"
  seal "$1" docker.io/kindrs/agent:local '"Entrypoint":["/usr/bin/kindrs"]'
}

# assemble_images VERSION PAUSE_IMAGE: leaves NAME.oci and NAME.ids in /stage/roots.
assemble_images() {
  local name root jobs=() job
  for name in kube-{apiserver,controller-manager,scheduler,proxy} etcd coredns pause agent; do
    root=/stage/roots/$name
    new_root "$root"
    case $name in
      kube-proxy) proxy_image "$root" "$1" ;;
      kube-*) kubernetes_image "$root" "$name" "$1" ;;
      *) "${name}_image" "$root" "$2" ;;
    esac &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}
