#!/usr/bin/env bash
# Builds the Python package's source distribution, and from it a manylinux wheel, into `dist` or
# the folder that is given. It needs Linux, Rust and Python 3.11, and fetches its other tools.
#
# The wheel is built from the source distribution, so a file that is missing there fails the build.
# Zig links against the symbols of glibc 2.17, so the wheel also runs on systems older than this one.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
out=$(realpath -m "${1:-$root/dist}")
tools=${XDG_CACHE_HOME:-$HOME/.cache}/keyfold-wheel-tools

[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet 'maturin[zig]>=1.9,<2'
cd "$root"
PATH=$tools/bin:$PATH maturin build --release --sdist --zig --compatibility manylinux2014 --out "$out"
