#!/bin/sh
# Builds OUT/baleen-PLATFORM.tar.gz and its checksum: tarball.sh BINARIES OUT PLATFORM
#
# PLATFORM is one of the ACP registry's platform names, such as linux-x86_64 or darwin-aarch64.
set -eu

[ $# = 3 ] || { echo "usage: tarball.sh BINARIES OUT PLATFORM" >&2 && exit 2; }
archive=baleen-$3.tar.gz
staging_directory=$(mktemp -d)
trap 'rm -rf "$staging_directory"' EXIT

"$(dirname "$0")/stage-files.sh" "$1" "$staging_directory/baleen"
mkdir -p "$2"
cd "$2"
# COPYFILE_DISABLE stops macOS's tar from adding AppleDouble (._*) files.
COPYFILE_DISABLE=1 tar -czf "$archive" -C "$staging_directory" baleen
if command -v sha256sum >/dev/null; then sha256sum "$archive"; else shasum -a 256 "$archive"; fi \
    >"$archive.sha256"
echo "$2/$archive"
