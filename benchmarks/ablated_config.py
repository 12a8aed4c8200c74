# The robust recipe, for its ablation, which never sees val.txt: it trains on seven tenths of
# train.txt, calibrates on one, and tests on the other two. Its scores do not depend on repairs.
_base_ = ["../configs/ecolaf_tiny_nyuv2.py"]
custom_imports = dict(imports=["ablated"])
model = dict(type="AblatedECoLaF", health=dict(repair_channels=0), calibrate=True)
custom_hooks = [dict(type="CalibrationHook")]


def tenths(split, *keep):
    return dict(dataset=dict(ann_file="train.txt", split=split, folds=dict(count=10, keep=keep)))


train_dataloader = tenths("train", 0, 1, 3, 4, 5, 7, 8)
val_dataloader = tenths("calibration", 9)
test_dataloader = tenths("tuning", 2, 6)
