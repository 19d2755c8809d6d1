#!/bin/sh
# Installs the files that every package contains under PREFIX: stage-files.sh BINARIES PREFIX
#
# The programs in BINARIES must run on the host, since baleen generates the manual pages and completions.
set -eu

binaries=${1:?usage: stage-files.sh BINARIES PREFIX}
prefix=${2:?usage: stage-files.sh BINARIES PREFIX}
repository_root=$(dirname "$0")/..
share=$prefix/share
umask 022

mkdir -p "$prefix/bin" "$share/doc/baleen" "$share/bash-completion/completions" \
    "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
suffix=
[ ! -f "$binaries/baleen.exe" ] || suffix=.exe
for program in baleen baleen-acp baleen-daemon; do
    install -m 755 "$binaries/$program$suffix" "$prefix/bin"
done
install -m 644 "$repository_root/LICENSE" "$share/doc/baleen/copyright"

"$binaries/baleen" manpages "$share/man/man1"
gzip -9n "$share"/man/man1/*.1
"$binaries/baleen" completions bash >"$share/bash-completion/completions/baleen"
"$binaries/baleen" completions zsh >"$share/zsh/site-functions/_baleen"
"$binaries/baleen" completions fish >"$share/fish/vendor_completions.d/baleen.fish"
