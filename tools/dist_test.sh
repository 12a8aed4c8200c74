#!/usr/bin/env bash
# Usage: tools/dist_test.sh CONFIG CHECKPOINT RANKS [options of test.py]
set -euo pipefail
ranks=${3:?usage: dist_test.sh CONFIG CHECKPOINT RANKS [options]}
exec "$(dirname "$0")/dist_run.sh" "$ranks" test "$1" "$2" --launcher pytorch "${@:4}"
