"""How long a config will train here, from timing one sample."""

import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.registry import MODELS

from ..sensors import Frames

# Fitting the check and the calibrator.
_FIXED_SECONDS = 90


def _seconds(function: Callable[[], Any]) -> float:
    """The least of two calls, since the first also warms up."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def training_seconds(config: Config, entry: dict[str, Any], train: int, val: int) -> float:
    """``entry`` is a sample with its dataset's readers. The others count the splits' samples."""
    model = MODELS.build({**deepcopy(config.model), "from_scratch": True}).to(get_device())
    dataset, shared = config.train_dataloader.dataset, model.experts.shared
    pipeline = Compose(dataset.pipeline)
    loading = _seconds(lambda: pipeline(dict(entry)))
    batch = model.data_preprocessor(pseudo_collate([pipeline(dict(entry)) for _ in range(2)]), True)
    frames = Frames.split(batch["inputs"][:1], batch["data_samples"][:1], model.modalities).pixels
    found: dict[str, Any] = {}
    with torch.no_grad():
        backbone = _seconds(lambda: found.update(shared(frames)))
    shared.forward = lambda pixels: {n: [x.repeat(2, 1, 1, 1) for x in found[n]] for n in pixels}
    step = _seconds(lambda: model.parse_losses(model(**batch, mode="loss"))[0].backward()) / 2
    samples, views = (
        train * config.train_cfg.max_epochs,
        dataset.get("views") if get_device() == "cpu" else None,
    )
    # Each view, and each frame of the calibrator, is also seen damaged.
    passes = (2 * train * views if views else samples) + 3 * val
    waiting = loading / (1 + config.train_dataloader.num_workers)
    return _FIXED_SECONDS + passes * (backbone + loading) + samples * (step + waiting)


def in_words(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return f"{minutes} min" if minutes < 100 else f"{minutes / 60:.1f} hours"
