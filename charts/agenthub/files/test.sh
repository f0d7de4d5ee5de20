# shellcheck shell=sh
# The command of `helm test`, with no program but `agenthub`. Arguments go to `agenthub conformance`.
set -eu

if [ -n "${INSTANCE:-}" ]; then
  # A deleted instance's name can never be used again, so one instance serves every test.
  agenthub provider create "$INSTANCE" --plan "$PLAN" >/dev/null
  agenthub provider resume "$INSTANCE" >/dev/null
  trap 'agenthub provider suspend "$INSTANCE" >/dev/null' EXIT
  answer=$(agenthub provider reset-owner-token "$INSTANCE" --json)
  answer=${answer#*\"aho_}
  AGENTHUB_TOKEN=aho_${answer%%\"*}
elif [ -z "${AGENTHUB_TOKEN:-}" ]; then
  read -r AGENTHUB_TOKEN <"$TOKEN_FILE"
fi

export AGENTHUB_TOKEN
agenthub conformance --url "$INSTANCE_URL" "$@"
