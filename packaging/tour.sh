#!/bin/sh
# Builds Baleen and runs scripted agents, to demonstrate the live view and the status page.
# It needs no API key, and uses a temporary home directory that is removed on exit.
set -eu

cd "$(dirname "$0")/.."
cargo build --locked --workspace --bins
exec "${CARGO_TARGET_DIR:-target}/debug/baleen-tour" "$@"
