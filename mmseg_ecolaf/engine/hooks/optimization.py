"""Keeping the optimiser sound: its schedule, its momentum and its loss."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.optim import CosineAnnealingParamScheduler, PolyParamScheduler
from mmengine.runner import EpochBasedTrainLoop, Runner

from ...checkpoints.migration import EXPERTS_OPTIMIZER
from ...compat.private import accumulate_more
from ...compat.runner import is_resuming, is_training
from ...errors import InputError
from ...models.base import unwrap

# In half precision a few steps may overflow, and the scaler skips them.
_PATIENCE = 10


def _flat(schedulers: Any) -> list[Any]:
    groups = schedulers.values() if isinstance(schedulers, Mapping) else [schedulers or []]
    return [scheduler for group in groups for scheduler in group]


def _wrappers(runner: Runner) -> list[Any]:
    wrapper = runner.optim_wrapper
    return list(wrapper.values()) if hasattr(wrapper, "values") else [wrapper]


def _resume_experts(runner: Runner, state: Mapping[int, Any]) -> None:
    """Give the optimiser the stored ``state`` of the experts, which it lists first."""
    optimizer = runner.optim_wrapper.optimizer
    experts = set(unwrap(runner.model).experts.parameters())
    count = sum(x in experts for group in optimizer.param_groups for x in group["params"])
    kept = {index: moments for index, moments in state.items() if index < count}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": kept})


class OptimizationHook(Hook):
    """Fits the schedule to the run's length, also on resuming, and stops a run that diverged."""

    def before_run(self, runner: Runner) -> None:
        self.replays, self.bad_steps = False, 0
        if is_training(runner):
            passes = getattr(runner.train_dataloader.batch_sampler, "passes", 1)
            passes = max(accumulate_more(wrapper, passes) for wrapper in _wrappers(runner))
            if passes > 1 and getattr(unwrap(runner.model), "graphed", False):
                raise InputError(
                    f"A step adds up the gradients of {passes} passes, and a CUDA graph would "
                    "write over them. Set model.compiled=True, or take each batch in one pass."
                )
            self.schedulers = _flat(runner.param_schedulers)
            self._stretch(runner)
            self.first_values = [
                (s, [group[s.param_name] for group in s.optimizer.param_groups])
                for s in self.schedulers
            ]

    def _stretch(self, runner: Runner) -> None:
        """A decay that ended before the training would leave the rest at a rate of 0."""

        def length(scheduler: Any) -> int:
            by_epoch = scheduler.by_epoch and isinstance(runner.train_loop, EpochBasedTrainLoop)
            return runner.max_epochs if by_epoch else runner.max_iters

        rates = [s for s in self.schedulers if s.param_name == "lr"]
        last = max(rates, key=lambda s: s.end / length(s), default=None)
        extra = 0 if last is None else length(last) - last.end
        if extra > 0 and isinstance(last, PolyParamScheduler):
            last.end, last.total_iters = last.end + extra, last.total_iters + extra
        elif extra > 0 and isinstance(last, CosineAnnealingParamScheduler):
            last.end, last.T_max = last.end + extra, last.T_max + extra

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not (is_training(runner) and is_resuming(runner)):
            return
        if isinstance(runner.train_loop, EpochBasedTrainLoop):
            # With other ranks or passes an epoch has other steps, and the schedule counts steps.
            checkpoint["meta"]["iter"] = checkpoint["meta"]["epoch"] * len(runner.train_dataloader)
        if EXPERTS_OPTIMIZER in checkpoint:
            _resume_experts(runner, checkpoint[EXPERTS_OPTIMIZER]["state"])
        stored = _flat(checkpoint.get("param_schedulers"))
        if any(getattr(s, "need_val_args", False) for s in self.schedulers):
            for state, scheduler in zip(stored, self.schedulers, strict=False):
                state["end"] = scheduler.end  # its past depends on scores, and cannot be replayed
        elif [(s["begin"], s["end"]) for s in stored] != [
            (s.begin, s.end) for s in self.schedulers
        ]:
            checkpoint.pop("param_schedulers", None)
            self.replays = True

    def _replay(self, runner: Runner) -> None:
        """Take the rates to where the new schedule has them at this step."""
        for scheduler, values in self.first_values:
            for group, value in zip(scheduler.optimizer.param_groups, values, strict=True):
                group[scheduler.param_name] = value
        steps_an_epoch = runner.iter // runner.epoch if runner.epoch else None
        for step in range(1, runner.iter + 1):
            for scheduler in self.schedulers:
                if not scheduler.by_epoch or (steps_an_epoch and step % steps_an_epoch == 0):
                    scheduler.step()

    def before_train(self, runner: Runner) -> None:
        if self.replays:
            self._replay(runner)
        for optimizer in (wrapper.optimizer for wrapper in _wrappers(runner)):
            for group in optimizer.param_groups if type(optimizer) is torch.optim.SGD else ():
                # If the scaler skips the first step, fused SGD leaves its momentum uninitialised.
                for parameter in group["params"] if group["fused"] and group["momentum"] else ():
                    state = optimizer.state[parameter]
                    if state.get("momentum_buffer") is None:
                        state["momentum_buffer"] = torch.zeros_like(parameter)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        finite = torch.as_tensor((outputs or {}).get("loss", 0.0)).isfinite()
        self.bad_steps = 0 if finite else self.bad_steps + 1
        if self.bad_steps >= _PATIENCE:
            raise InputError(
                f"Training diverged: the loss has not been finite for {_PATIENCE} steps. Lower the "
                "learning rate, and run `ecolaf check-data` on the config."
            )
