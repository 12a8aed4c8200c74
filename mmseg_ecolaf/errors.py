"""The error that users can act on."""


class InputError(ValueError):
    """A file, setting or checkpoint is wrong. The message names the cause and the remedy."""

    def summary(self) -> str:
        """The message alone, without the traceback that a data-loading worker wraps it in."""
        return str(self).rpartition(f"{type(self).__name__}: ")[2].strip()


def not_finite(sample: str) -> InputError:
    return InputError(
        f"The prediction for '{sample}' is not finite. Check its values, try without half "
        "precision, or use a checkpoint from before the loss diverged."
    )
