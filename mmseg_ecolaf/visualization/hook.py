"""``--show-dir`` and ``--show``."""

import re
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ..files import save_picture
from ..models.base import add_request, unwrap
from .seen import drawings_of


@HOOKS.register_module()
class SensorVisualizationHook(Hook):
    """Draws a panel for each test sample, from the batch itself and so without needing RGB.

    Args:
        draw: Set by ``--show-dir`` and ``--show``.
        enable, out_dir: The same, and the folder, as MMPreTrain's tool sets them.
        interval: Draw every so many batches.
        show: Open a window for ``wait_time`` seconds, instead of saving.
    """

    def __init__(
        self,
        draw: bool = False,
        interval: int = 1,
        show: bool = False,
        wait_time: float = 0.0,
        enable: bool = False,
        out_dir: str | None = None,
    ) -> None:
        self.draw, self.out_dir, self.interval = draw or enable, out_dir, interval
        self.show, self.wait_time = show, wait_time

    def before_test(self, runner: Runner) -> None:
        self.seen = 0

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self.draw and batch_idx % self.interval == 0:
            add_request(data_batch, detail="experts")

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        first, self.seen = self.seen, self.seen + len(outputs)
        if not self.draw or batch_idx % self.interval:
            return
        metainfo = runner.test_dataloader.dataset.metainfo
        model, visualizer = unwrap(runner.model), runner.visualizer
        pictures = [draw() for draw in drawings_of(model, data_batch, outputs, metainfo)]
        for count, (picture, sample) in enumerate(zip(pictures, outputs, strict=True), first):
            # `sample_idx` starts again in each member of a concatenated dataset.
            index = count * runner.world_size + runner.rank
            if index >= len(runner.test_dataloader.dataset):  # the sampler's padding
                break
            name = f"{index:05d}_" + re.sub(r"[^\w.-]", "_", sample.sample_id)[-100:]
            if self.show:
                visualizer.show(picture, win_name=name, wait_time=self.wait_time)
            elif self.out_dir is not None:
                save_picture(picture, f"{self.out_dir}/{name}.png")
            elif runner.rank == 0:
                visualizer.add_image(name, picture)
            else:  # the visualiser itself draws on rank 0 alone
                root = Path(runner.cfg.visualizer.get("save_dir") or runner.log_dir)
                save_picture(picture, root / "vis_data" / "vis_image" / f"{name}_0.png")
