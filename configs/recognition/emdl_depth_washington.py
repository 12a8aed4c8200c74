_base_ = ["./_base_/emdl.py"]
modalities = [_base_.modalities[1]]
model = dict(type="JointClassifier", modalities=modalities, head=dict(type="SoftmaxHead"))
train_dataloader = dict(dataset=dict(modalities=modalities))
test_dataloader = dict(dataset=dict(modalities=modalities))
