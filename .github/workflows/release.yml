# Tests on the four platforms, and builds each one's wheel, command and C library. A tag publishes them on GitHub.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup update stable
      - run: scripts/test

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # These images have glibc 2.28, so what is built in them needs no newer one.
          - target: x86_64-unknown-linux-gnu
            os: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
            library: libtensorflow.so
          - target: aarch64-unknown-linux-gnu
            os: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
            library: libtensorflow.so
          - target: aarch64-apple-darwin
            os: macos-15
            library: libtensorflow.dylib
          - target: x86_64-pc-windows-msvc
            os: windows-2025
            library: tensorflow.dll tensorflow.dll.lib
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    env:
      ARCHIVE: tensorkiln-${{ matrix.target }}
      LIBRARY: ${{ matrix.library }}
    steps:
      - uses: actions/checkout@v5
      - if: matrix.container
        run: echo /opt/python/cp311-cp311/bin >>"$GITHUB_PATH"
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: dtolnay/rust-toolchain@stable
      - name: Build the wheel
        run: |
          python -m pip install 'maturin>=1.9.4,<2'
          maturin build --locked --out dist ${{ matrix.container && '--compatibility manylinux_2_28' || '' }}
      - name: Build the command and the C library
        run: |
          cargo build --locked --release -p tensorkiln-cli -p tensorkiln-c
          mkdir "$ARCHIVE"
          cp -R LICENSE README.md crates/c/include target/release/tensorkiln${{ runner.os == 'Windows' && '.exe' || '' }} "$ARCHIVE"
          for file in $LIBRARY; do cp "target/release/$file" "$ARCHIVE"; done
          tar -czf "dist/$ARCHIVE.tar.gz" "$ARCHIVE"
      - name: Run the example with the command and with the wheel
        run: |
          example=(run examples/digits/model --input images=examples/digits/images.npy)
          python -m pip install dist/*.whl
          "$ARCHIVE/tensorkiln" devices | grep ', generated code'
          "$ARCHIVE/tensorkiln" "${example[@]}" | grep -F '[9, 0, 8, 9, 8]'
          python -m tensorkiln "${example[@]}" | grep -F '[9, 0, 8, 9, 8]'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  image:
    strategy:
      matrix:
        include:
          - { architecture: amd64, os: ubuntu-24.04 }
          - { architecture: arm64, os: ubuntu-24.04-arm }
    runs-on: ${{ matrix.os }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag tensorkiln .
      - run: docker run --rm --entrypoint tensorkiln tensorkiln devices | grep ', generated code'
      - run: docker save tensorkiln | gzip >"tensorkiln-image-$ARCHITECTURE.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: tensorkiln-image-*.tar.gz

  publish:
    if: github.ref_type == 'tag'
    needs: [test, build, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --notes 'See CHANGELOG.md.'
        env:
          GH_TOKEN: ${{ github.token }}
