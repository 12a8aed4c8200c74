# ResNet-101 at output stride 16, with the paper's optimiser for this architecture.
model = dict(
    type="ECoLaF",
    backbone=dict(
        type="ResNetV1c",
        depth=101,
        strides=(1, 2, 2, 1),
        dilations=(1, 1, 1, 2),
        with_cp=True,  # recomputes activations, to fit 24 GB
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://resnet101_v1c"),
    ),
    decode_head=dict(
        type="DepthwiseSeparableASPPHead",
        in_channels=2048,
        channels=256,
        dilations=(1, 6, 12, 18),
        c1_in_channels=256,
        c1_channels=48,
        norm_cfg=dict(type="BN"),
    ),
    test_cfg=dict(mode="whole", failure="zeroed"),
)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.05, momentum=0.9, weight_decay=5e-4),
)
