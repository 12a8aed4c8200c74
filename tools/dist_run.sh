#!/usr/bin/env bash
# Starts RANKS copies of an `ecolaf` command. For several machines, set NNODES, NODE_RANK and
# MASTER_ADDR on each, as with MMSeg's own scripts.
set -euo pipefail
exec "${PYTHON:-python3}" -m torch.distributed.run \
    --nproc-per-node "$1" --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    --module mmseg_ecolaf "${@:2}" --verbose
