"""What the user's code raised, as text."""

import traceback

_MACHINERY = ("schuss.", "runpy", "contextlib", "torch.nn.modules.module")


def described(error: BaseException) -> str:
    """The traceback without the frames that led into the user's code, which differ from process to process."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
