#!/bin/sh
# Prints agent.json for the ACP registry: entry.sh REPOSITORY_URL VERSION TARBALLS
#
# It lists each tarball in the directory TARBALLS as an asset of the GitHub release vVERSION.
set -eu

[ $# = 3 ] || { echo "usage: entry.sh REPOSITORY_URL VERSION TARBALLS" >&2 && exit 2; }
repository=${1%/}
version=${2#v}

# Prints the JSON member for each tarball in the directory $1.
print_binary_entries() {
    separator=
    for checksum_file in "$1"/baleen-*.tar.gz.sha256; do
        read -r checksum _ <"$checksum_file"
        archive=$(basename "$checksum_file" .sha256)
        platform=${archive#baleen-}
        platform=${platform%.tar.gz}
        case $platform in windows-*) suffix=.exe ;; *) suffix= ;; esac
        printf '%s
      "%s": {
        "archive": "%s",
        "sha256": "%s",
        "cmd": "./baleen/bin/baleen-acp%s"
      }' "$separator" "$platform" "$repository/releases/download/v$version/$archive" "$checksum" "$suffix"
        separator=,
    done
}

binaries=$(print_binary_entries "$3")
cat <<ENTRY
{
  "id": "baleen",
  "name": "Baleen",
  "version": "$version",
  "description": "One shared agent for all your editors, on DeepSeek or any OpenAI-compatible model",
  "repository": "$repository",
  "authors": ["The Baleen authors"],
  "license": "MIT",
  "license_url": "$repository/blob/v$version/LICENSE",
  "distribution": {
    "binary": {$binaries
    }
  }
}
ENTRY
