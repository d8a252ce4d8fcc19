"""Structured logs on standard error, free of patient identifiers."""

import logging
import os
import sys
import traceback
from pathlib import Path

import pydicom.config
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

_QUOTING_LOGGERS = (
    "pydicom",
    "pynetdicom",
    "highdicom",
    "py.warnings",
    "openjpeg",
    "pylibjpeg",
    "jpeg_ls",
    "distributed",
)
"""They quote attribute values in their messages."""
_RENDER = structlog.processors.LogfmtRenderer(
    key_order=["timestamp", "level", "event"], drop_missing=True, bool_as_flag=False
)


def describe(error: BaseException) -> str:
    """An exception's type and place. Its message may quote a header, or a path with a UID, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    return f"{type(error).__name__}{cause} at {places}"


def _without_exception_text(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    if isinstance(exception := event.pop("exc_info", None), tuple):
        event["error"] = describe(exception[1])
    return event


def _to_journal() -> bool:
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def _for_journal(logger: WrappedLogger, method: str, event: EventDict) -> str:
    """journald keeps the time itself, and takes the priority from a prefix."""
    del event["timestamp"]
    priority = {"debug": 7, "info": 6, "warning": 4}.get(event.pop("level"), 3)
    return f"<{priority}>{_RENDER(logger, method, event)}"


def configure_logs() -> None:
    common: list[Processor] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%SZ")]
    structlog.configure(
        processors=[*common, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*common, structlog.stdlib.add_logger_name],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _without_exception_text,
                _for_journal if _to_journal() else _RENDER,
            ],
        )
    )
    handler.addFilter(lambda record: not record.name.startswith(_QUOTING_LOGGERS))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("chestnode").setLevel(logging.INFO)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # It warns whenever a sweep outlasts its interval.
    logging.captureWarnings(True)
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
