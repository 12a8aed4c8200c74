"""What we change in mmengine's runner, and read from its private state."""

from collections.abc import Mapping
from functools import wraps
from typing import Any

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner
from mmengine.runner import runner as host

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


def start_from(runner: Runner, checkpoint: str | None, resume: bool) -> None:
    """Change that, before it is loaded. With None, resuming takes the work_dir's last one."""
    runner._load_from, runner._resume = checkpoint, resume


def keep_timm_activations() -> None:
    """The host's conversion to SyncBN would drop the activation inside timm's batch norms."""
    convert = host.convert_sync_batchnorm

    @wraps(convert)
    def convert_with_timm(model: Any, implementation: str = "torch") -> Any:
        if not any(type(m).__name__ == "BatchNormAct2d" for m in model.modules()):
            return convert(model, implementation)
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(model)

    host.convert_sync_batchnorm = convert_with_timm
