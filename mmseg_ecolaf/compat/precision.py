"""Whether half precision is worth having on a device."""

import torch


def half_is_fast(device: str) -> bool:
    """A CPU without instructions for bfloat16 emulates it, up to 26 times slower than float32."""
    if device != "cpu":
        return True
    checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, name, bool)() for name in checks)
