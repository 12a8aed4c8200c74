_base_ = ["./emdl_concat_washington.py"]
model = dict(join="attention_add")
