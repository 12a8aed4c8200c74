"""Fitting the check on the training split, before the experts train."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import torch
from mmengine.dataset import Compose
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ...compat.runner import is_resuming
from ...compat.terminal import tell
from ...datasets.base import members
from ...models.base import unwrap
from ...models.check.base import Check
from ...pipelines import inference_pipeline
from ...sensors import Frames


def check_of(runner: Runner) -> Check | None:
    """The model's check, if it has anything to learn."""
    check = getattr(unwrap(runner.model), "check", None)
    return check if check is not None and type(check).fit is not Check.fit else None


def _as_tested(runner: Runner, chosen: Sequence[tuple[Any, int]]) -> Iterator[Frames]:
    """Training frames as a test would show them to the model: whole, or a window."""
    model, pipeline = unwrap(runner.model), Compose(inference_pipeline(runner.cfg))
    for dataset, index in chosen:
        packed = pipeline(dataset.get_data_info(index))
        data = model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
        frames = Frames.split(data["inputs"], data["data_samples"], model.modalities)
        yield frames.random_crop(getattr(model, "window", None) or frames.size)


@HOOKS.register_module()
class AgreementHook(Hook):
    """Fits the check, its gates and the agreement between sensors, on the training split.

    Training adds it by itself; list it in ``custom_hooks`` only to change its arguments.

    Args:
        frames: The most frames that it uses, spread over the split.
        steps: The most Adam steps for each gate and for the agreement. Few frames get fewer.
    """

    priority = 90  # after every check that could refuse the run

    def __init__(self, frames: int = 500, steps: int = 800) -> None:
        self.frames, self.steps = frames, steps

    def before_train(self, runner: Runner) -> None:
        model, check = unwrap(runner.model), check_of(runner)
        if check is None or (runner.iter and is_resuming(runner) and getattr(check, "fitted", 1)):
            return
        distinct = {  # a split may repeat frames
            dataset.get_data_info(index)["img_path"]: (dataset, index)
            for dataset in members(runner.train_dataloader.dataset)
            for index in range(len(dataset))
        }
        every = list(distinct.values())
        chosen = every[:: ceil(len(every) / self.frames)]
        tell(runner, f"Learning what healthy sensors look like, from {len(chosen)} frames.")
        keep = () if model.all_frozen else model.frozen
        # It leaves the training's own random draws alone.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(runner.seed)
            remarks = check.fit(_as_tested(runner, chosen), self.steps, keep, model.ANY_SIZE)
        for remark in remarks:
            tell(runner, remark)
        for tensor in check.state_dict().values():
            broadcast(tensor)
