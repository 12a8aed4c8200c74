_base_ = ["./_base_/joint.py"]
model = dict(type="JointClassifier", join="concat", head=dict(type="SoftmaxHead"))
