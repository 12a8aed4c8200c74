# A light start for your own data: ImageNet ResNet-18 experts.
model = dict(
    type="ECoLaF",
    backbone=dict(
        type="ResNet",
        depth=18,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
        ),
    ),
    decode_head=dict(
        type="SegformerHead",
        in_channels=[64, 128, 256, 512],
        in_index=[0, 1, 2, 3],
        channels=128,
        norm_cfg=dict(type="BN"),
    ),
)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.01, fused=True)
)
