# shellcheck shell=bash disable=SC2034
# What the scripts in this folder share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/darter
venv=$cache/venv
tools=$cache/tools
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

step() { echo "==> $*" >&2; }

# NVIDIA's installer leaves nvcc off the path.
export PATH=$PATH:/usr/local/cuda/bin:$tools/usr/bin:$tools/usr/sbin
