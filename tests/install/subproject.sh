#!/usr/bin/env bash
# tests/install/subproject.sh BUILD_DIRECTORY [CMAKE_ARGUMENT...]
# Builds trimtab inside a user's C++ project, and runs that project's programs.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")

cmake -S "$root/tests/install/consumer" -B "$1" -DLANGUAGE=CXX -DCHECKOUT="$root" "${@:2}"
cmake --build "$1"
for program in "$1"/with_*; do "$program"; done

# The project installs nothing of its own, and has not asked for trimtab's files.
cmake --install "$1" --prefix "$1/prefix"
[[ ! -e $1/prefix ]]
