#!/usr/bin/env bash
# Installs Stoker, moves the installation, and builds and runs the examples against it. Usage: run.sh BUILD COMPILER
set -euo pipefail
examples=$(cd "$(dirname "$0")/../../examples" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/first" >/dev/null
mv "$scratch/first" "$scratch/moved"
cmake -S "$examples" -B "$scratch/build" -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved" -DCMAKE_CXX_COMPILER="$2"
cmake --build "$scratch/build"

expect() {
  local wanted=$1 printed
  printed=$("${@:2}")
  echo "$printed"
  grep -q "$wanted" <<<"$printed"
}
# TensorFlow gets the same count at the end of examples/digits/train.py.
expect "345 of 360" "$scratch/build/digits_demo" "$examples/digits"
expect "10 results from 1 engine for batches up to 64" "$scratch/build/build_and_save" "$examples/digits/saved_model" "$scratch/digits.stoker"
expect "2 outputs; confidence went down" "$scratch/build/own_pass" "$examples/digits"
expect "engine 1..64x8x8x1" "$scratch/moved/bin/stoker" inspect "$scratch/digits.stoker"
expect "peaks at 1 3 with energy 6.5" "$scratch/build/custom_op" "$examples/peaks.pbtxt" "$scratch/peaks.stoker"
