"""Augmentations that touch only the sensors of kind ``color``."""

from abc import abstractmethod
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmseg.registry import TRANSFORMS

from ...sensors.modality import full_scale

_LUMA = np.array([0.299, 0.587, 0.114])


class _ColorTransform(BaseTransform):
    def __init__(self, prob: float) -> None:
        self.prob = prob

    @abstractmethod
    def change(self, picture: np.ndarray, white: float) -> np.ndarray:
        """Return the changed ``(H, W, 3)`` picture, whose full scale is ``white``."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if np.random.rand() < self.prob:
            image, modalities = results["img"], results["modalities"]
            for sensor in modalities:
                if sensor.kind == "color":
                    picture = image[..., modalities.span(sensor)]
                    white = sensor.scale or full_scale(image.dtype)
                    picture[:] = self.change(cv2.merge(list(picture.transpose(2, 0, 1))), white)
        return results


@TRANSFORMS.register_module()
class RandomColorJitter(_ColorTransform):
    """Change brightness, contrast and saturation by up to ± each share, and hue by turns."""

    def __init__(
        self,
        prob: float = 0.2,
        brightness: float = 0.5,
        contrast: float = 0.5,
        saturation: float = 0.5,
        hue: float = 0.05,
    ) -> None:
        super().__init__(prob)
        self.limits = np.array([brightness, contrast, saturation, hue])

    def change(self, picture: np.ndarray, white: float) -> np.ndarray:
        brightness, contrast, saturation, hue = 1 + np.random.uniform(-self.limits, self.limits)
        # All four are affine in RGB, so one matrix applies them in one pass.
        turn = cv2.Rodrigues(np.full(3, 2 * np.pi * (hue - 1) / np.sqrt(3)))[0]
        colour = turn @ (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        offset = np.full(3, (1 - contrast) * (_LUMA @ cv2.mean(picture)[:3]))
        matrix = brightness * np.column_stack([contrast * colour, offset])
        return cv2.transform(picture, matrix).clip(0, white)


@TRANSFORMS.register_module()
class RandomColorBlur(_ColorTransform):
    """A Gaussian blur with a square kernel of ``size`` pixels."""

    def __init__(self, prob: float = 0.2, size: int = 3) -> None:
        super().__init__(prob)
        self.size = size

    def change(self, picture: np.ndarray, white: float) -> np.ndarray:
        return cv2.GaussianBlur(picture, (self.size, self.size), 0)
