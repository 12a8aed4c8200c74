"""A batch size that means the same on any number of GPUs."""

from mmengine.dist import get_world_size
from mmengine.registry import DATA_SAMPLERS
from torch.utils.data import BatchSampler, Sampler

from ..errors import InputError


@DATA_SAMPLERS.register_module()
class TotalBatchSampler(BatchSampler):
    """Shares ``batch_size`` among the ranks, and drops a short last batch.

    Batch norm after global pooling, as in DeepLabV3+, cannot train on a last batch of one.
    """

    def __init__(self, sampler: Sampler[int], batch_size: int) -> None:
        ranks = get_world_size()
        if batch_size % ranks:
            raise InputError(
                f"train_dataloader.batch_size is the total over all ranks, and {ranks} ranks do "
                f"not divide {batch_size}. Change one of the two."
            )
        share = batch_size // ranks
        super().__init__(sampler, share, drop_last=len(sampler) >= share)  # type: ignore[arg-type]
