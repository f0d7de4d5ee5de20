# shellcheck shell=sh
# sign ID TIMESTAMP FILE: prints the signature of that body, with the secret in AGENTHUB_SECRET.
# openssl takes the key only as an argument, which other users of the machine can see.
sign() {
  key=$(printf %s "${AGENTHUB_SECRET#whsec_}" | openssl base64 -d -A | od -An -v -tx1 | tr -d ' \n')
  [ -n "$key" ] || { echo 'AGENTHUB_SECRET must be whsec_ followed by base64' >&2 && return 1; }
  printf v1,
  printf %s. "$1" "$2" | cat - "$3" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$key" -binary |
    openssl base64
}

sha256() {
  printf %s "$1" | openssl dgst -sha256 -r | cut -c1-64
}
