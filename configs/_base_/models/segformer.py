# MiT-B2, with the paper's optimiser for this architecture.
model = dict(
    type="ECoLaF",
    backbone=dict(
        type="MixVisionTransformer",
        embed_dims=64,
        num_layers=[3, 4, 6, 3],
        num_heads=[1, 2, 5, 8],
        drop_path_rate=0.1,
        with_cp=True,  # recomputes activations, to fit 24 GB
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://download.openmmlab.com/mmsegmentation/v0.5/pretrain/segformer/"
            "mit_b2_20220624-66e8bf70.pth",
        ),
    ),
    decode_head=dict(
        type="SegformerHead",
        in_channels=[64, 128, 320, 512],
        in_index=[0, 1, 2, 3],
        channels=256,
        norm_cfg=dict(type="BN"),
    ),
    test_cfg=dict(mode="whole", failure="zeroed"),
)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=6e-5, eps=1e-8, weight_decay=0.01, fused=True),
)
