custom_imports = dict(imports=["mmseg_ecolaf.plugin"])
default_scope = "mmseg"

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="SensorCheckpointHook", interval=-1, minutes=10, max_keep_ckpts=2),
    setup_check=dict(type="SetupCheckHook"),
    sync_buffers=dict(type="SyncBuffersHook"),
    robustness=dict(type="MissingModalityHook", failures=["zeroed", "removed"]),
    feature_cache=dict(type="FeatureCacheHook"),  # for a shared backbone
    fold_batch_norm=dict(type="FoldBatchNormHook"),
    visualization=dict(type="SensorVisualizationHook"),
)
visualizer = dict(
    type="SensorVisualizer", name="visualizer", vis_backends=[dict(type="LocalVisBackend")]
)
env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
sync_bn = "torch"  # applies only to a run on several GPUs
randomness = dict(seed=0, diff_rank_seed=True)

val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
tta_model = dict(type="SensorTTAModel")
