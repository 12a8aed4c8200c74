# Trained on the failures that the robust recipe trains on.
_base_ = ["./early_fusion_tiny_nyuv2.py"]
model = dict(corruption=dict(prob=0.3))
