# Builds a wheel for each platform and runs it there. A tag such as v0.2.0 also makes a release.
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
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, python: x64, link: --zig }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, python: arm64, link: --zig }
          - { runner: macos-15-intel, target: x86_64-apple-darwin, python: x64 }
          - { runner: macos-15, target: aarch64-apple-darwin, python: arm64 }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, python: x64 }
          - { runner: windows-11-arm, target: aarch64-pc-windows-msvc, python: arm64 }
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      # One wheel serves Python 3.11 and every later version.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
          architecture: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2014"
          args: --release --locked --out dist ${{ matrix.link }}
      - name: Install the wheel, with nothing to compile, and run it
        run: |
          python -m pip install --only-binary :all: dist/*.whl
          python .ci/smoke.py
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Build from the source archive, and run it
        run: |
          python -m pip install dist/*.tar.gz
          python .ci/smoke.py
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [wheel, sdist]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
