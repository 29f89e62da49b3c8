"""One JSON object a line on standard error, from us and from libraries."""

import logging
import sys

import msgspec
import structlog
from structlog.processors import JSONRenderer, TimeStamper, add_log_level, format_exc_info
from structlog.stdlib import ProcessorFormatter, add_logger_name
from structlog.typing import Processor


def log_as_json() -> None:
    common: list[Processor] = [add_log_level, TimeStamper(fmt="iso", key="time"), format_exc_info]
    structlog.configure(
        processors=[*common, JSONRenderer(lambda event, **_: msgspec.json.encode(event, enc_hook=str))],
        logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer),
        cache_logger_on_first_use=True,
    )
    # Libraries log through the standard module.
    handler = logging.StreamHandler()
    formatter = ProcessorFormatter(JSONRenderer(separators=(",", ":")), foreign_pre_chain=[add_logger_name, *common])
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
