"""Computing a frozen backbone's features once for each view of a frame."""

from itertools import starmap
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import barrier
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ...compat.terminal import tell
from ...datasets.base import members
from ...models.base import unwrap
from ...models.experts.feature_cache import FeatureCache
from ...models.experts.shared_backbone import SharedBackbone
from ...models.staged import StagedModel
from ...parallel import in_threads
from ...sensors import Frames
from .progress import progress_bar


def _on_cpu(runner: Runner) -> bool:
    return unwrap(runner.model).data_preprocessor.device.type == "cpu"


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Keeps a shared backbone's features on disk, if the training dataset has ``views``.

    It keeps them only on a CPU. A GPU would wait for them at every step, so there it lifts the
    limit of ``views`` instead, and each epoch augments the frames anew.

    Args:
        enable: On a CPU, turning it off changes only the time.
        folder: Where to keep them. Runs may share it.
        max_gib: The most that the folder holds.
        test: Use it in tests too, which helps when several models score the same frames.
    """

    priority = 95  # after every check that could refuse the run, and before `MemoryHook`

    def __init__(
        self,
        enable: bool = True,
        folder: str = "work_dirs/feature_cache",
        max_gib: float = 20,
        test: bool = False,
    ) -> None:
        self.enable, self.folder, self.test = enable, Path(folder), test
        self.max_bytes = int(max_gib * 2**30)
        self.shared: SharedBackbone | None = None

    def _attach(self, runner: Runner) -> SharedBackbone | None:
        model = unwrap(runner.model)
        shared = next((m for m in model.modules() if isinstance(m, SharedBackbone)), None)
        if not (self.enable and _on_cpu(runner)) or shared is None or not shared.frozen_for:
            return None
        shared.cache = FeatureCache(self.folder, self.max_bytes, shared.identity())
        self.shared = shared
        return shared

    def before_train(self, runner: Runner) -> None:
        datasets = members(runner.train_dataloader.dataset)
        for dataset in datasets if self.enable and not _on_cpu(runner) else ():
            dataset.views = None
        repeats = all(getattr(dataset, "views", None) for dataset in datasets)
        if repeats and (shared := self._attach(runner)):
            self._fill(runner, shared, datasets)
            barrier()

    def _fill(self, runner: Runner, shared: SharedBackbone, datasets: list[Any]) -> None:
        model, threads = unwrap(runner.model).train(), torch.get_num_threads()
        views = [(d, i, n) for d in datasets for i in range(len(d)) for n in range(d.views)]
        own = views[runner.rank :: runner.world_size]

        def versions(dataset: Any, index: int, number: int) -> list[Frames]:
            batch = runner.train_dataloader.collate_fn([dataset.view(index, number)])
            data = model.data_preprocessor(batch, True)
            frames = Frames.split(data["inputs"], data["data_samples"], model.modalities)
            if not isinstance(model, StagedModel):
                return [frames]
            return [frames, *model.check.damaged_copies(frames, data["data_samples"])]

        def store(versions: list[Frames]) -> None:
            with torch.no_grad(), runner.optim_wrapper.optim_context(model):  # as in training
                for frames in versions:
                    shared({n: x for n, x in frames.wanted.items() if n in shared.frozen_for})

        # A view for each core is faster than all cores on each view in turn.
        torch.set_num_threads(1)
        progress = progress_bar(runner, "Features", "view", len(own))
        try:
            for job in in_threads(store, starmap(versions, own), threads):
                job.result()
                progress.update()
                if shared.cache is None or shared.cache.full:
                    tell(runner, f"{self.folder} is full. The rest is computed at each use.")
                    break
        finally:
            torch.set_num_threads(threads)
            progress.close()

    def before_test(self, runner: Runner) -> None:
        if self.test:
            self._attach(runner)

    def after_run(self, runner: Runner) -> None:
        if self.shared is not None:
            self.shared.cache = None
