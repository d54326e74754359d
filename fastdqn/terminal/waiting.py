"""Prints a notice while a slow step, such as compiling, is still running."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

FIRST_SECONDS, NEXT_SECONDS = 2.0, 30.0
PREPARING = "still compiling and trying the environment"


@contextlib.contextmanager
def explained(say: Callable[[str], None], what: str = PREPARING) -> Iterator[None]:
    """Say `what` once the block has taken two seconds, and then twice a minute."""
    began, over = time.monotonic(), threading.Event()

    def remind() -> None:
        pause = FIRST_SECONDS
        while not over.wait(pause):
            say(f"{what} ({time.monotonic() - began:.0f} s)")
            pause = NEXT_SECONDS

    thread = threading.Thread(target=remind, name="fastdqn-notice", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
