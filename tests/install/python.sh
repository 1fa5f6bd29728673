#!/usr/bin/env bash
# tests/install/python.sh [ROUTE...]
# Installs the package into new environments outside the checkout, and runs the demo in each.
#
# A route is wheel, sdist or git, then -cpu to build with the CUDA toolkit hidden or -cuda to build
# with it; the default is all six. Or it is the file of a wheel with CUDA. A wheel is tried with the
# newest PyTorch and the oldest that it allows.
#
# NEWEST_TORCH and OLDEST_TORCH may each name an environment's python, whose packages then serve
# in place of a download.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
# ccache finds another build's objects if the paths from build to source are the same.
export SKBUILD_BUILD_DIR=build/install-check CCACHE_BASEDIR=$scratch TMPDIR=$scratch
trap 'rm -rf "$scratch" "${root:?}/$SKBUILD_BUILD_DIR"' EXIT
unset PYTHONPATH

oldest=$(grep -oP '"torch>=\K[0-9.]+' "$root/pyproject.toml")
python=$scratch/environment/bin/python

without_toolkit() {
  local directory directories path=
  IFS=: read -ra directories <<<"$PATH"
  for directory in "${directories[@]}"; do
    [[ -x $directory/nvcc ]] || path+=${path:+:}$directory
  done
  env -u CUDACXX -u CUDA_HOME -u CUDA_PATH -u LD_LIBRARY_PATH PATH="$path" "$@"
}

for_cpu() { without_toolkit "$@"; }
for_cuda() { "$@"; }

site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }

# new_environment [LENDER]: borrows all of the lender's packages but trimtab. pip changes none.
new_environment() {
  rm -rf "$scratch/environment" "$scratch/borrowed"
  "${1:-python3}" -m venv "$scratch/environment"
  if [[ ${1:-} ]]; then
    mkdir "$scratch/borrowed"
    find "$(site_packages "$1")" -mindepth 1 -maxdepth 1 ! -name '*trimtab*' \
      -exec ln -st "$scratch/borrowed" {} +
    echo "$scratch/borrowed" >"$(site_packages "$python")/borrowed.pth"
  fi
}

# try BACKEND LENDER REQUIREMENT...
try() {
  new_environment "$2"
  "for_$1" "$python" -m pip install --quiet --no-compile "${@:3}"
  (
    cd "$scratch"
    without_toolkit "$python" check_package.py "$1" ${expected:-}
    without_toolkit "$python" demo.py
  )
}

try_wheel() {
  try "$1" "${NEWEST_TORCH:-}" "$2[demo]"
  try "$1" "${OLDEST_TORCH:-}" "$2[demo]" "torch==$oldest.*"
}

# build_distribution BACKEND wheel|sdist
build_distribution() {
  rm -rf "$scratch/dist" "${root:?}/$SKBUILD_BUILD_DIR"
  new_environment
  "$python" -m pip install --quiet build
  CCACHE_BASEDIR=$root "for_$1" "$python" -m build --quiet "--$2" --outdir "$scratch/dist" "$root"
}

cp "$root/examples/demo.py" "$root/tests/install/check_package.py" "$scratch"
(($#)) || set -- {wheel,sdist,git}-{cpu,cuda}
for route; do
  echo "-- $route"
  backend=${route##*-}
  case $route in
  *.whl) try_wheel cuda "$(realpath "$route")" ;;
  wheel-cpu | wheel-cuda)
    build_distribution "$backend" wheel
    try_wheel "$backend" "$scratch"/dist/*.whl
    ;;
  sdist-cpu | sdist-cuda)
    build_distribution "$backend" sdist
    expected=${NEWEST_TORCH:+node} try "$backend" "${NEWEST_TORCH:-}" "$(echo "$scratch"/dist/*.tar.gz)[demo]"
    ;;
  git-cpu | git-cuda) try "$backend" "${NEWEST_TORCH:-}" "git+file://$root" scikit-learn ;;
  *)
    echo "There is no route $route" >&2
    exit 2
    ;;
  esac
done
