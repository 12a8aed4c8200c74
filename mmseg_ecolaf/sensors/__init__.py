"""What a sensor is, and a batch of its frames."""

from typing import TYPE_CHECKING, Any

from .modality import Modalities, Modality

if TYPE_CHECKING:
    from .frames import Frames

__all__ = ["Frames", "Modalities", "Modality"]


def __getattr__(name: str) -> Any:
    """``Frames`` loads PyTorch, which a deployed model runs without."""
    if name != "Frames":
        raise AttributeError(name)
    from .frames import Frames

    return Frames
