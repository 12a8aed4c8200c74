_base_ = ["./ecolaf_segformer_mcubes.py"]
model = dict(fusion=dict(discount=False))
