# shellcheck shell=bash
# What the scripts share.

# need PROGRAM PACKAGE: installs Debian's PACKAGE if PROGRAM is missing, or stops and names it.
need() {
  local program=$1 package=$2 as_root=()
  have "$program" && return
  ((EUID == 0)) || as_root=(sudo)
  # sudo asks for a password only where somebody can type it.
  ((EUID == 0)) || [[ -t 0 ]] || as_root+=(--non-interactive)
  if have apt-get; then
    echo "Installing $package, for $program." >&2
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --no-install-recommends "$package" || true
  fi
  have "$program" && return
  echo "$program is needed and could not be installed. On Debian: sudo apt-get install $package" >&2
  exit 1
}

have() {
  command -v "$1" >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null
}

target_dir() {
  cargo metadata --format-version 1 --no-deps | sed -E 's/.*"target_directory":"([^"]*)".*/\1/'
}
