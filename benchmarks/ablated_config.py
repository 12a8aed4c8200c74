# The robust recipe with gates and calibrator alone. An ablation never sees val.txt: it trains on
# seven tenths of train.txt, calibrates on one, and tests on the other two.
_base_ = ["../configs/ecolaf_tiny_nyuv2_robust.py"]
custom_imports = dict(imports=["ablated"])
model = dict(type="AblatedECoLaF", expert_loss=0.0)
train_dataloader = dict(dataset=dict(folds=dict(keep=[0, 1, 3, 4, 5, 7, 8])))
test_dataloader = dict(
    dataset=dict(ann_file="train.txt", split="tuning", folds=dict(count=10, keep=[2, 6]))
)
