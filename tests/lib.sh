# shellcheck shell=bash
# What the scripts share.

# The folders of tests/ that have a pytest suite, each with an `install` and a `run`.
# shellcheck disable=SC2034
SUITES=(connectors console chart deploy)

# need PROGRAM PACKAGE: installs Debian's PACKAGE if PROGRAM is missing, or stops and names it.
need() {
  local program=$1 package=$2
  have "$program" || install_package "$package" || true
  have "$program" && return
  echo "$program is needed and could not be installed. On Debian: sudo apt-get install $package" >&2
  exit 1
}

# What deploy/local-cluster runs.
need_servers() {
  need initdb postgresql
  need nats-server nats-server
  need redis-server redis-server
  need haproxy haproxy
  need openssl openssl
}

install_package() {
  local as_root=()
  have apt-get || return
  ((EUID == 0)) || as_root=(sudo)
  # sudo asks for a password only where somebody can type it.
  ((EUID == 0)) || [[ -t 0 ]] || as_root+=(--non-interactive)
  echo "Installing $1." >&2
  "${as_root[@]}" apt-get update -qq || true
  # Debian starts a server as it installs it, unless policy-rc.d forbids that. The tests run their own.
  "${as_root[@]}" bash -s "$1" <<'SCRIPT'
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy ]]; then
  trap 'rm -f "$policy"' EXIT
  printf '#!/bin/sh\nexit 101\n' >"$policy" && chmod +x "$policy"
fi
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$1" </dev/null
SCRIPT
}

have() {
  case $1 in
    *.so) compgen -G "/usr/lib/*/$1" >/dev/null ;;
    *) command -v "$1" >/dev/null || [[ -x /usr/sbin/$1 ]] || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null ;;
  esac
}

# npm_packages DIR: installs what DIR's lock file pins, unless that is there already.
npm_packages() {
  cmp -s "$1/package-lock.json" "$1/node_modules/.installed" && return
  need npm npm
  (cd "$1" && npm ci --no-audit --no-fund "${@:2}")
  cp "$1/package-lock.json" "$1/node_modules/.installed"
}

# python_packages DIR REQUIREMENTS: likewise, in the virtual environment DIR. The wheels stay in DIR/wheels.
python_packages() {
  cmp -s "$2" "$1/installed" && return
  need python3 python3
  python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv
  python3 -m venv --clear "$1"
  "$1/bin/pip" download --quiet --dest "$1/wheels" --requirement "$2"
  "$1/bin/pip" install --quiet --no-compile --no-index --find-links "$1/wheels" --requirement "$2"
  cp "$2" "$1/installed"
}

# conda_packages DIR PACKAGE…: likewise, from conda-forge.
conda_packages() {
  [[ -f $1/installed && $(<"$1/installed") == "${*:2}" ]] && return
  have micromamba || { echo "micromamba is needed, to install ${*:2} from conda-forge." >&2 && exit 1; }
  rm -rf "$1"
  micromamba create --yes --quiet --prefix "$(realpath -m "$1")" --override-channels --channel conda-forge "${@:2}"
  echo "${*:2}" >"$1/installed"
}

# run_pytest VIRTUAL_ENVIRONMENT ARGUMENT…: with files that are removed however it ends.
run_pytest() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
  chmod 711 "$scratch" # Postgres may run as another user.
  TMPDIR=$scratch "$1/bin/python" -m pytest --basetemp "$scratch/tests" "${@:2}"
}

target_dir() {
  cargo metadata --format-version 1 --no-deps | sed -E 's/.*"target_directory":"([^"]*)".*/\1/'
}
