_base_ = ["./ecolaf_tiny_nyuv2.py"]
model = dict(type="EarlyFusion")
