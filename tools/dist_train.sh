#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG RANKS [options of train.py]
set -euo pipefail
config=${1:?usage: dist_train.sh CONFIG RANKS [options]}
ranks=${2:?usage: dist_train.sh CONFIG RANKS [options]}
exec "$(dirname "$0")/dist_run.sh" "$ranks" train "$config" --launcher pytorch "${@:3}"
