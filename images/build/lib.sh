# shellcheck shell=bash
# Shared by the scripts that run in a build container. Their inputs are in the volume /stage.

die() {
  echo "$*" >&2
  exit 1
}

# new_root DIR: the least that a program expects of a file system.
new_root() {
  mkdir -p "$1"/{etc,usr/{bin,sbin,lib,lib64,local/bin}}
  mkdir -m 1777 "$1/tmp"
  ln -s usr/bin usr/sbin usr/lib usr/lib64 "$1/"
  printf '%s\n' root:x:0:0::/:/sbin/nologin nonroot:x:65532:65532::/:/sbin/nologin >"$1/etc/passwd"
  printf '%s\n' root:x:0: nonroot:x:65532: >"$1/etc/group"
  echo 'hosts: files dns' >"$1/etc/nsswitch.conf"
}

# add_files ROOT PATH...: copies files to the same place under ROOT, in place of any link to them.
add_files() {
  local root=$1 path
  shift
  for path; do
    mkdir -p "$root${path%/*}"
    cp --dereference --recursive --no-target-directory "$path" "$root$path"
  done
}

# add_libraries ROOT FILE...: copies the shared libraries that the files load.
add_libraries() {
  local root=$1 libraries
  shift
  # ldd fails on a static program.
  mapfile -t libraries < <({ ldd "$@" 2>/dev/null || true; } | grep -oP '^\t(\S+ => )?\K/\S+' | sort -u)
  add_files "$root" "${libraries[@]}"
}

# add_programs ROOT PATH...
add_programs() {
  add_files "$@"
  add_libraries "$@"
}

# add_staged ROOT NAME PATH: moves a program from /stage/bin into an image.
add_staged() {
  # ldd calls a position-independent Go program static, yet it needs the loader, which true brings.
  add_libraries "$1" "/stage/bin/$2" /usr/bin/true
  mv "/stage/bin/$2" "$1$3"
}

# archive ROOT: the same files always give the same bytes, and so the same digest.
archive() {
  tar --create --directory "$1" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner .
}
