_base_ = ["./ecolaf_segformer_deliver.py"]
model = dict(fusion=dict(discount=False))
