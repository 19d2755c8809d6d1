name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    strategy:
      matrix:
        include:
          # The older Ubuntu, so that the programs run with an older glibc.
          - { platform: linux-x86_64, os: ubuntu-22.04 }
          - { platform: linux-aarch64, os: ubuntu-22.04-arm }
          - { platform: darwin-aarch64, os: macos-15 }
          - { platform: darwin-x86_64, os: macos-15-intel }
          - { platform: windows-x86_64, os: windows-2025 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # One at a time, so that the shim gets none of the features that the others ask for.
      - run: for package in baleen-acp baleen-daemon baleen; do cargo build --locked --release --package "$package"; done
      - name: Check that the tag names this version
        run: test "$(target/release/baleen --version)" = "baleen ${GITHUB_REF_NAME#v}"
      - run: .ci/smoke target/release
      - run: packaging/tarball.sh target/release dist ${{ matrix.platform }}
      - if: runner.os == 'Linux'
        run: packaging/deb.sh target/release dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Add the installer and the registry entry
        run: |
          repository=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          sed "s|^release=$|release=$repository/releases/download/$GITHUB_REF_NAME|" \
            packaging/install.sh >dist/install.sh
          packaging/registry/entry.sh "$repository" "$GITHUB_REF_NAME" dist >dist/agent.json
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
