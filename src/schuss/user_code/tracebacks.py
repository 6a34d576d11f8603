"""What the user's code raised, as text."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from schuss.errors import InputError

FAILURES = (Exception, SystemExit)
"""What ends a run, and not the study."""
_MACHINERY = ("schuss.", "runpy", "contextlib", "torch.nn.modules.module")


def described(error: BaseException) -> str:
    """The traceback without the frames that led into the user's code, which differ from process to process."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Turn what the user's code raises into one message with its traceback."""
    try:
        yield
    except InputError:
        raise
    except FAILURES as error:
        raise InputError(f"{part} raised an error:\n{described(error)}") from error
