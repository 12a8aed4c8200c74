"""From a checkpoint of any release to today's form. No other module knows the earlier forms."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..compat.checkpoints import read_checkpoint
from ..errors import InputError
from ..models.check.agreement import Agreement
from ..models.check.gates import MEASURES
from ..models.check.swaps import Swaps
from ..models.fusion.trust import Prices, TrustRule
from ..sensors import Modalities
from .description import KEY, VERSION, checked

Weights = dict[str, Tensor]
# The entry of a stored optimiser that is valid only for its first parameters, the experts'.
EXPERTS_OPTIMIZER = "experts_optimizer"

# What each version added to the description.
_ADDED: dict[int, dict[str, Any]] = {
    2: {"units": {}, "label_suffixes": [], "trained_on": []},
    3: {"labels": {}},
}
_RENAMED = {
    r"^(gates|repairers)\.": r"check.\1.",  # in version 2, as the next two
    r"^calibrator\.": "read_out.",
    r"^heads\.": "experts.heads.",
    r"\bfusion\.began_plain$": "fusion.trained_discounted",  # in version 4, as the next
    r"^(check\.gates\.\w+)\.sinking$": r"\1.hole_depth",
}
_FIRST_GATE_LAYER = re.compile(r"check\.gates\.(\w+)\.cells\.0\.weight")
_OLD_MEASURES = 7  # of each channel, until version 5
# Experts that never saw damage may be sure and wrong. Such a one is all but left out where its
# frame is damaged; and in the whole frame if that is blank, or if it no longer finds the classes
# that the healthy sensors find. Each price switches at this value of its clue.
_HIGH_PRICE, _BLANK, _SAME_CLASSES = 7.0, 0.45, 0.72


def _description(stored: Any, origin: str | Path) -> dict[str, Any]:
    stored = dict(stored) if isinstance(stored, Mapping) else {}
    version = stored.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{origin} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade mmseg_ecolaf."
        )
    for since, added in _ADDED.items():
        stored = {**added, **stored} if version in range(1, since) else stored
    description = checked(stored, origin)
    description["version"] = VERSION
    for check in (description["model"].get(key) for key in ("health", "check")):
        if isinstance(check, dict) and check.get("type", "GateCheck") == "GateCheck":
            check.pop("repair_channels", None)
    return description


def _renamed(key: str) -> str:
    for old, new in _RENAMED.items():
        key = re.sub(old, new, key)
    return key


@torch.no_grad()
def _charge_frames(prices: Prices, clue: str, switch: float, slope: float) -> None:
    """Make each sensor's first hidden unit price a damaged frame by one clue."""
    sensors = prices.hidden.groups
    weight = prices.hidden.weight.view(sensors, -1, len(prices.clues))[:, 0]
    weight.zero_()[:, prices.clues.index(clue)] = slope
    prices.hidden.bias.view(sensors, -1)[:, 0] = slope * (0.5 - switch)  # clues are centred
    prices.last.weight[1::2, 0] = (_HIGH_PRICE + 2) / 2
    prices.last.bias[1::2] = (_HIGH_PRICE - 2) / 2


def _with_trust(weights: Weights, channels: Mapping[str, int]) -> Weights:
    """Gates of versions 1 to 3 get a cautious rule of trust, and lose their repairers.

    What they were trained without is set so that it has no effect.
    """
    added = {f"check.gates.{name}.hole_depth": torch.zeros(()) for name in channels}
    added["check.fitted"] = torch.zeros(())
    trust = TrustRule(list(channels))
    trust.by_check.last.bias.data[0::2] = _HIGH_PRICE
    _charge_frames(trust.by_check, "blankness", _BLANK, slope=10)
    _charge_frames(trust.by_expert, "same classes", _SAME_CLASSES, slope=-10)
    added |= trust.state_dict(prefix="fusion.trust.")
    sensors = Modalities([{"name": name, "channels": n} for name, n in channels.items()])
    added |= Swaps(sensors).state_dict(prefix="check.swaps.")
    if len(sensors) > 1:
        added |= Agreement(sensors).state_dict(prefix="check.agreement.")
    weights = added | {k: v for k, v in weights.items() if not k.startswith("check.repairers.")}
    if (scores := weights.pop("check.agreement.scores", None)) is not None:
        weights["fusion.trust.losses"] = 1 - scores
    return weights


def _with_damage_clues(weights: Weights, sensors: int) -> Weights:
    """A calibrator of versions 1 to 3 gives no weight to the damage of a trusted sensor."""
    trust, rest = (slice(None), slice(sensors)), (slice(None), slice(sensors, None))
    layers = {key: weights[key] for key in ("read_out.sharpness.weight", "read_out.judge.weight")}
    return weights | {k: torch.cat([x[trust], 0 * x[trust], x[rest]], 1) for k, x in layers.items()}


def _with_second_verdict(weights: Weights, gate: str) -> Weights:
    """A gate of versions 1 to 4 gives its one verdict twice, and ignores the newer measures."""
    first, last = f"{gate}cells.0.weight", (f"{gate}verdict.1.weight", f"{gate}verdict.1.bias")
    by_channel = weights[first].unflatten(1, (-1, _OLD_MEASURES))
    widened = pad(by_channel, (0, 0, 0, 0, 0, MEASURES - _OLD_MEASURES)).flatten(1, 2)
    return {first: widened} | {key: torch.cat([weights[key]] * 2) for key in last}


def migrate(checkpoint: Mapping[str, Any], origin: str | Path) -> dict[str, Any]:
    """Today's form of a checkpoint. The given one is not changed.

    Weights that were saved without a description show their version by their names. Those of
    another project are returned as they are.
    """
    result, meta = dict(checkpoint), checkpoint.get("meta", {})
    if KEY in meta:
        result["meta"] = {**meta, KEY: _description(meta[KEY], origin)}
    stored = checkpoint.get("state_dict", checkpoint)
    if not any("experts." in str(key) for key in stored):
        return result
    weights = {_renamed(key): value for key, value in stored.items()}
    gates = (found for key in weights if (found := _FIRST_GATE_LAYER.fullmatch(key)))
    channels = {found[1]: weights[found[0]].shape[1] // _OLD_MEASURES for found in gates}
    before_4 = "check.fitted" not in weights if channels else _is_before_4(meta)
    if before_4 and "read_out.judge.weight" in weights:
        weights = _with_damage_clues(weights, weights["read_out.judge.weight"].shape[1] - 4)
    if before_4 and channels:
        weights = _with_trust(weights, channels)
        if "optimizer" in result:  # it also trained the gates, which now learn apart from it
            result[EXPERTS_OPTIMIZER] = result.pop("optimizer")
            result.pop("param_schedulers", None)
    for name in channels:
        if len(weights[f"check.gates.{name}.verdict.1.bias"]) == 1:
            weights |= _with_second_verdict(weights, f"check.gates.{name}.")
    return result | {"state_dict": weights} if "state_dict" in checkpoint else weights


def _is_before_4(meta: Mapping[str, Any]) -> bool:
    return KEY in meta and meta[KEY]["version"] < 4


def open_checkpoint(path: str | Path) -> dict[str, Any]:
    """Read a checkpoint, in today's form."""
    return migrate(read_checkpoint(path), path)
