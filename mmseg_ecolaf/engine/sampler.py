"""A batch size that means the same on any number of GPUs."""

from mmengine.dist import get_world_size
from mmengine.registry import DATA_SAMPLERS
from torch.utils.data import BatchSampler, Sampler

from ..compat.runner import keep_timm_activations, use_total_batch_size
from ..errors import InputError

use_total_batch_size()
keep_timm_activations()


@DATA_SAMPLERS.register_module()
class TotalBatchSampler(BatchSampler):
    """Shares ``batch_size`` among the ranks.

    Args:
        batch_size: The total over all ranks.
        drop_last: Drop a short last batch, unless it is the only one. Batch norm after global
            pooling, as in DeepLabV3+, cannot train on a batch of one.
        per_device: The most samples that a rank takes at once. A larger share is taken in equal
            passes, whose gradients add up to one step. Batch norm sees each pass by itself.
    """

    def __init__(
        self,
        sampler: Sampler[int],
        batch_size: int,
        drop_last: bool = True,
        per_device: int | None = None,
    ) -> None:
        ranks = get_world_size()
        if batch_size % ranks:
            raise InputError(
                f"train_dataloader.batch_size is the total over all ranks, and {ranks} ranks do "
                f"not divide {batch_size}. Change one of the two."
            )
        whole = batch_size // ranks
        share = next(n for n in range(min(per_device or whole, whole), 0, -1) if whole % n == 0)
        self.passes = whole // share
        super().__init__(sampler, share, drop_last and len(sampler) >= share)  # type: ignore[arg-type]
