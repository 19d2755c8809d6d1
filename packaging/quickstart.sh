#!/bin/sh
# Builds Baleen and runs one turn through the shim and the daemon: quickstart.sh "PROMPT"
#
# It uses the model that the environment variables configure. If they configure none, it uses the
# test kit's scripted model, and a temporary home directory that is removed on exit.
set -eu

[ $# -gt 0 ] || set -- "Say hello."
repository_root=$(cd "$(dirname "$0")/.." && pwd)
(cd "$repository_root" && cargo build --locked --workspace --bins)
binary_directory=$(cd "$repository_root" && cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)

if [ -n "${DEEPSEEK_API_KEY:-}${DEEPSEEK_AUTH_TOKEN:-}${DEEPSEEK_BASE_URL:-}${BALEEN_API_KEY:-}${BALEEN_BASE_URL:-}" ]; then
    exec "$binary_directory/baleen" run -- "$@"
fi

cat >&2 <<'NOTE'

The environment configures no model, so this turn uses a SCRIPTED one, which only repeats the prompt.
For a real model, set DEEPSEEK_API_KEY, or BALEEN_BASE_URL and BALEEN_MODEL for a compatible server.

NOTE

BALEEN_HOME=$(mktemp -d)
export BALEEN_HOME
unset BALEEN_CONFIG BALEEN_PROVIDER
mkfifo "$BALEEN_HOME/url"
"$binary_directory/baleen-scripted-model" >"$BALEEN_HOME/url" &
model_pid=$!

remove_temporary_home() {
    "$binary_directory/baleen" stop >/dev/null 2>&1 || true
    kill "$model_pid" 2>/dev/null || true
    rm -rf "$BALEEN_HOME"
}
trap remove_temporary_home EXIT
trap 'exit 130' HUP INT TERM

read -r url <"$BALEEN_HOME/url"
DEEPSEEK_BASE_URL=$url "$binary_directory/baleen" run -- "$@"
