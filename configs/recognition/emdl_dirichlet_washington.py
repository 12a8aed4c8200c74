_base_ = ["./emdl_attention_washington.py"]
model = dict(head=dict(type="DirichletHead", form="paper", lam=0.0001))
