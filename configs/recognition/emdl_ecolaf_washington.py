_base_ = ["./_base_/joint.py"]
model = dict(type="EvidentialLateClassifier")
default_hooks = dict(robustness=dict(failures=["zeroed", "removed", "black", "noise"]))
