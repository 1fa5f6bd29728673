#!/usr/bin/env bash
# What the build makes of toolkits, cards and Pythons that this machine lacks, played by scripts.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cat >"$scratch/nvcc" <<'SCRIPT'
#!/bin/sh
[ "$1" = --version ] && echo "release $RELEASE, V$RELEASE.1" || printf 'sm_%s\n' 75 80 86 90
SCRIPT
cat >"$scratch/nvidia-smi" <<'SCRIPT'
#!/bin/sh
[ -n "$CARDS" ] && printf '%s\n' $CARDS
SCRIPT
cat >"$scratch/choose.cmake" <<SCRIPT
cmake_minimum_required(VERSION 3.24)
include($root/src/cuda/toolkit.cmake)
trimtab_choose_architectures($scratch/nvcc)
SCRIPT
chmod +x "$scratch"/nv*

# says TEXT COMMAND...
says() {
  local said
  said=$("${@:2}" 2>&1 | tr -s ' \n' ' ') || true
  [[ $said == *"$1"* ]] || { echo "expected '$1' in: $said"; exit 1; }
}

# choose RELEASE CARDS [CUDAARCHS]
choose() { RELEASE=$1 CARDS=$2 CUDAARCHS=${3:-} PATH=$scratch:$PATH cmake -P "$scratch/choose.cmake"; }

says 'serving architectures 80-real;90 ' choose 12.4 ''
says 'serves no card of architecture 75' choose 12.4 '7.5 8.6'
says 'serving architectures 86-real ' choose 12.4 '7.5 8.6 8.6'
says 'serving architectures 80-real;90 ' choose 12.4 7.5 native
says 'serving architectures 90 ' choose 12.4 12.0
says 'serving architectures 80-real;90-virtual ' choose 12.4 8.6 '70;80-real;90-virtual'
says 'needs CUDA 12.1 or later' choose 12.0 9.0

mkdir "$scratch/site"
echo 'import sysconfig; sysconfig.get_config_vars()["Py_GIL_DISABLED"] = 1' >"$scratch/site/sitecustomize.py"
says 'cannot be built for free-threaded Python' \
  env PYTHONPATH="$scratch/site" cmake -S "$root" -B "$scratch/build" -DTRIMTAB_PYTHON=ON
echo "toolkits: passed"
