"""Keeping the host's log off the terminal."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from mmengine.logging import MMLogger
from mmengine.runner import Runner
from tqdm import tqdm


class _Terminal(logging.Handler):
    """Shows errors and what :func:`tell` says, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "told", False) or record.levelno >= logging.ERROR:
            tqdm.write(record.getMessage())


def tell(runner: Runner, text: str) -> None:
    """Log it, and show it even on a quiet terminal."""
    if runner.rank == 0:
        runner.logger.info(text, extra={"told": True})


def is_quiet(runner: Runner) -> bool:
    return any(isinstance(handler, _Terminal) for handler in runner.logger.handlers)


def _log_warning(message: Any, *_: Any, **__: Any) -> None:
    MMLogger.get_current_instance().warning(str(message))


@contextmanager
def quiet_host() -> Iterator[None]:
    """The log file still gets everything, and Python's warnings too."""
    build, changed = Runner.build_logger, list[tuple[MMLogger, list[logging.Handler]]]()

    def quieten(logger: MMLogger) -> MMLogger:
        changed.append((logger, logger.handlers))
        files = [h for h in logger.handlers if isinstance(h, logging.FileHandler)]
        logger.handlers = [*files, _Terminal()]
        return logger

    quieten(MMLogger.get_current_instance())
    try:
        with (
            patch.object(Runner, "build_logger", lambda *a, **k: quieten(build(*a, **k))),
            warnings.catch_warnings(),
        ):
            warnings.showwarning = _log_warning
            yield
    finally:
        for logger, handlers in reversed(changed):
            logger.handlers = handlers
