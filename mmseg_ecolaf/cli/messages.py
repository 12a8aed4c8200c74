"""Turning what stops a command into one message, if the user can act on it."""

import errno
from collections.abc import Iterator

from ..errors import InputError

# What an installation for deployment lacks.
_HOST = ("torch", "mmengine", "mmcv", "mmseg", "jinja2")
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
_BAD_PATH = (
    errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST, errno.EISDIR, errno.ENAMETOOLONG,
    errno.ELOOP, errno.EILSEQ,
)  # fmt: skip
# PyTorch, its data loader, OpenCV and ONNX Runtime each have their own words for it.
_NO_MEMORY = (
    "out of memory", "can't allocate memory", "not enough memory", "insufficient memory",
    "failed to allocate", "bad_alloc", "killed by signal: killed", "shared memory",
)  # fmt: skip


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """A library often raises its own error while it handles the system's."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def message_for(error: Exception) -> str | None:
    """None for an error that is a fault of the program."""
    causes = list(_with_causes(error))
    for cause in causes:
        code, text = getattr(cause, "errno", None), str(cause).strip().partition("\n")[0][:300]
        if code in _NO_SPACE:
            return f"{text}. Earlier files are whole. Free some space, or write elsewhere."
        said = not isinstance(cause, InputError) and any(w in text.lower() for w in _NO_MEMORY)
        if said or code == errno.ENOMEM or isinstance(cause, MemoryError):
            return (
                f"Memory ran out ({text or 'MemoryError'}). In training, lower the batch size, the "
                "crop or `num_workers`. To predict large frames, pass --slide."
            )
    if isinstance(error, InputError):
        return error.summary()
    if isinstance(error, OSError) and error.errno in _BAD_PATH:
        return f"{error}. Choose another path."
    if isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
        text = error.object[max(0, error.start - 60) : error.end + 20].rpartition("\n")[2]
        return f"The name in {text!a} is not UTF-8. Rename that file or folder."
    if isinstance(error, ModuleNotFoundError) and (name := str(error.name).split(".")[0]) in _HOST:
        return f"this needs {name}. Install mmseg-ecolaf, or predict with an ONNX file."
    return None
