# A tag such as v0.1.0 pushes the image, and drafts a release with the binaries.
# A run by hand builds and checks the same, and publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

defaults:
  run:
    shell: bash

jobs:
  install:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # Cargo cannot install from a shallow clone.
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The tag is the version
        if: github.event_name == 'push'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid --package agenthub | sed 's/.*[#@]//')"
      - run: tests/deploy/cargo-install

  binary:
    strategy:
      fail-fast: false
      matrix:
        include:
          # In Debian 12, so that the binaries need no newer glibc than 2.36.
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      TARGET: ${{ matrix.target }}
      CARGO_PROFILE_RELEASE_STRIP: symbols
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: cargo build --release --locked --package agenthub --target "$TARGET"
      - run: tests/deploy/cargo-install "target/$TARGET/release/agenthub"
      - name: Pack
        run: |
          mkdir "agenthub-$TARGET"
          cp "target/$TARGET/release/agenthub" LICENSE README.md deploy/agenthub.service "agenthub-$TARGET"
          tar -czf "agenthub-$TARGET.tar.gz" "agenthub-$TARGET"
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.target }}
          path: agenthub-*.tar.gz
          if-no-files-found: error

  image:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: agenthub:${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build
        run: >
          docker build --file deploy/Dockerfile --tag "$IMAGE"
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          --label "org.opencontainers.image.revision=$GITHUB_SHA" .
      - name: It serves, with no privileges
        run: |
          docker run --detach --name hub --read-only --cap-drop ALL \
            --volume data:/var/lib/agenthub --publish 127.0.0.1:7420:7420 "$IMAGE"
          trap 'docker logs hub' EXIT
          curl --fail --retry 30 --retry-delay 1 --retry-all-errors http://127.0.0.1:7420/console/sign-in
      - run: docker save --output image.tar "$IMAGE"
      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.arch }}
          path: image.tar
          retention-days: 3

  publish:
    if: github.event_name == 'push'
    needs: [install, binary, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v8
      - name: Push the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "image-$arch/image.tar"
            docker tag "agenthub:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Draft the release
        run: |
          mv binary-*/*.tar.gz .
          sha256sum agenthub-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag \
            --generate-notes agenthub-*.tar.gz SHA256SUMS
