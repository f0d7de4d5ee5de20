# shellcheck shell=bash
# Installs what the SDKs' scripts share. They source it from this folder.
# shellcheck source=tests/lib.sh
source ../../tests/lib.sh

need npm npm
if (($(node -p 'parseInt(process.versions.node)') < 20)); then
  echo "Node 20 or later is needed, and this is $(node --version)." >&2
  exit 1
fi
npm_packages typescript --ignore-scripts

venv=$(realpath -m ../../target/python-sdk)
python_packages "$venv" python/requirements-dev.txt

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP
