"""Where mmengine's runner takes ``batch_size`` for one rank's share, and ours is the total."""

from collections.abc import Mapping
from functools import wraps
from typing import Any

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

# The metrics of which more is better.
GREATER_KEYS = tuple(CheckpointHook._default_greater_keys)
_SAMPLER = "TotalBatchSampler"


def _is_total(loader: Any) -> bool:
    sampler = loader.get("batch_sampler") if isinstance(loader, Mapping) else None
    return isinstance(sampler, Mapping) and str(sampler.get("type")).endswith(_SAMPLER)


def use_total_batch_size() -> None:
    """Wrap two of the runner's methods. Loaders with another batch sampler are unaffected."""
    build_dataloader, scale_lr = Runner.build_dataloader, Runner.scale_lr

    @wraps(build_dataloader)
    def build_with_drop_last(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        # PyTorch refuses `drop_last` beside a batch sampler, so the sampler gets it.
        if _is_total(dataloader) and "drop_last" in dataloader:
            dataloader = dict(dataloader)
            drop_last = dataloader.pop("drop_last")
            dataloader["batch_sampler"] = {**dataloader["batch_sampler"], "drop_last": drop_last}
        return build_dataloader(dataloader, *args, **kwargs)

    @wraps(scale_lr)
    def scale_by_total(runner: Runner, optimizer: Any, settings: Any = None) -> None:
        if _is_total(runner._train_dataloader) and "base_batch_size" in (settings or {}):
            # The host multiplies the batch size by the ranks, and this cancels that.
            base = settings["base_batch_size"] * runner.world_size
            settings = {**settings, "base_batch_size": base}
        scale_lr(runner, optimizer, settings)

    Runner.build_dataloader, Runner.scale_lr = staticmethod(build_with_drop_last), scale_by_total


def is_resuming(runner: Runner) -> bool:
    return bool(runner._resume)


def is_training(runner: Runner) -> bool:
    """Whether ``Runner.train`` has begun. Reading ``train_loop`` would build it."""
    return runner._train_loop is not None and not isinstance(runner._train_loop, Mapping)


def loaded_from(runner: Runner) -> str | None:
    """The checkpoint that the run was told to start from."""
    return runner._load_from
