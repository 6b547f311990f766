"""Long work reports here; whoever has a terminal decides how that is shown."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(label: str, total: int) -> AbstractContextManager[Advance]:
    show = display.get()
    return show(label, total) if show else nullcontext(lambda amount: None)
