#!/bin/sh
# Installs or upgrades Baleen from a release's tarball, on Linux and macOS.
set -eu

# The release workflow substitutes the release's URL on the next line.
release=
prefix=$HOME/.local
usage="usage: install.sh [--from RELEASE] [--prefix DIRECTORY]

RELEASE is the https URL or the directory that contains the tarballs. The default prefix is ~/.local."

exit_with_error() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 1
}

detect_platform() {
    case $(uname -sm) in
    "Linux x86_64") echo linux-x86_64 ;;
    "Linux aarch64") echo linux-aarch64 ;;
    "Darwin x86_64") echo darwin-x86_64 ;;
    "Darwin arm64") echo darwin-aarch64 ;;
    *) exit_with_error "no prebuilt binaries exist for $(uname -sm); install from source with cargo" ;;
    esac
}

# Copies or downloads the file $1 of the release into the temporary directory.
fetch_file() {
    case $release in
    *://*) curl --proto =https --fail --silent --show-error --location -o "$temp_directory/$1" "$release/$1" ;;
    *) cp "$release/$1" "$temp_directory" ;;
    esac || exit_with_error "cannot fetch $release/$1"
}

verify_checksum() (
    cd "$temp_directory"
    if command -v sha256sum; then sha256sum -c "$1.sha256"; else shasum -a 256 -c "$1.sha256"; fi
) >/dev/null 2>&1

# Replaces each file atomically by renaming, so that a running daemon or shim keeps its old binary.
install_files() {
    (cd "$temp_directory/baleen" && find . -type f) | while read -r file; do
        mkdir -p "$(dirname "$prefix/$file")" &&
            cp "$temp_directory/baleen/$file" "$prefix/$file.new" &&
            mv -f "$prefix/$file.new" "$prefix/$file" || exit
    done
}

main() {
    while [ $# -gt 0 ]; do
        case $1:${2:+given} in
        --from:given) release=${2%/} ;;
        --prefix:given) prefix=${2%/} ;;
        -h:* | --help:*) echo "$usage" && exit ;;
        *) exit_with_error "$usage" ;;
        esac
        shift 2
    done
    [ -n "$release" ] || exit_with_error "specify the release's URL or directory with --from"

    archive=baleen-$(detect_platform).tar.gz
    temp_directory=$(mktemp -d)
    trap 'rm -rf "$temp_directory"' EXIT
    fetch_file "$archive"
    fetch_file "$archive.sha256"
    verify_checksum "$archive" ||
        exit_with_error "$archive does not match its checksum; nothing was installed"
    tar -xzf "$temp_directory/$archive" -C "$temp_directory"
    install_files ||
        exit_with_error "cannot write to $prefix; choose another directory with --prefix"

    version=$("$prefix/bin/baleen" --version) ||
        exit_with_error "cannot run the installed $prefix/bin/baleen"
    echo "Installed $version in $prefix/bin. Next: baleen login"
    case :$PATH: in
    *":$prefix/bin:"*) ;;
    *) echo "Add $prefix/bin to your PATH." ;;
    esac
}

# This call is the last line, so that a truncated download of this script executes nothing.
main "$@"
