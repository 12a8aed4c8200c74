"""MMSeg 1.2's ``get_flops.py``, which mmengine 0.10 refuses for every model."""

from typing import Any


def accept_shape_beside_inputs() -> None:
    """The script passes both a shape and inputs, and mmengine takes only one."""
    from mmengine import analysis
    from mmengine.analysis.print_helper import get_model_complexity_info as count

    def count_inputs(model: Any, input_shape: Any = None, inputs: Any = None, **kwargs: Any) -> Any:
        return count(model, input_shape if inputs is None else None, inputs, **kwargs)

    analysis.get_model_complexity_info = count_inputs
