# The second stage: both streams start from their own training.
_base_ = ["./emdl.py"]
default_hooks = dict(
    stages=dict(
        streams=dict(rgb="work_dirs/emdl_rgb_washington", depth="work_dirs/emdl_depth_washington")
    )
)
