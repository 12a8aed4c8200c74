# A narrow ResNet-18 that trains from scratch on a CPU.
model = dict(
    type="ECoLaF",
    backbone=dict(type="ResNet", depth=18, stem_channels=16, base_channels=16),
    decode_head=dict(
        type="SegformerHead",
        in_channels=[16, 32, 64, 128],
        in_index=[0, 1, 2, 3],
        channels=32,
        dropout_ratio=0,
        norm_cfg=dict(type="BN"),
    ),
    test_cfg=dict(mode="whole", failure="zeroed"),
)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="AdamW", lr=4e-3, weight_decay=0.05, fused=True)
)
