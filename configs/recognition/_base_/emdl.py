_base_ = ["./washington.py"]
custom_imports = dict(imports=["mmseg_ecolaf.recognition"])
default_scope = "mmpretrain"

alexnet = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
resnet18 = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors"
streams = dict(
    alexnet=dict(
        backbone=dict(type="AlexNet", init_cfg=dict(type="Pretrained", checkpoint=alexnet)),
        channels=256,
        neck=dict(
            type="AlexNetNeck",
            init_cfg=dict(type="Pretrained", checkpoint=alexnet, prefix="classifier"),
        ),
        features=4096,
    ),
    resnet18=dict(
        backbone=dict(
            type="ResNet", depth=18, init_cfg=dict(type="Pretrained", checkpoint=resnet18)
        ),
        channels=512,
    ),
)
model = dict(
    modalities=_base_.modalities,
    stream=streams["{{$ECOLAF_STREAM:alexnet}}"],
    num_classes=300 if _base_.trial == "instance" else 51,
)
del streams  # mmengine would format it into every log and checkpoint, slowly

# The paper gives the rates and the batch size, but no length. There is no validation: the last
# checkpoint is tested.
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=10),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=15)
param_scheduler = [dict(type="MultiStepLR", milestones=[10], gamma=0.1)]
test_cfg = dict(type="TestLoop")

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="SensorCheckpointHook", interval=1, max_keep_ckpts=2),
    setup_check=dict(type="SetupCheckHook"),
    stages=dict(type="StagedTrainingHook"),
    sync_buffers=dict(type="SyncBuffersHook"),
    robustness=dict(type="RecognitionReportHook", failures=["zeroed", "black", "noise"]),
    fold_batch_norm=dict(type="FoldBatchNormHook"),
    visualization=dict(type="SensorVisualizationHook"),
)
visualizer = dict(type="UniversalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
env_cfg = dict(cudnn_benchmark=True, mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0))
sync_bn = "torch"  # applies only to a run on several GPUs
randomness = dict(seed=0, diff_rank_seed=True)
