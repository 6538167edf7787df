"""Orders and answers that an operator types while a machine is tuned."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

from steersman.machine import Controls

HELP = "Type a letter and Enter: p pauses, r resumes, k stops and keeps the result, x stops and restores."
ANSWERS = {"y": True, "yes": True, "n": False, "no": False}


def obey(controls: Controls, word: str) -> bool:
    """Whether it is an order."""
    if word in ("p", "pause"):
        controls.pause()
    elif word in ("r", "resume"):
        controls.resume()
    elif word in ("k", "keep", "x", "restore"):
        controls.stop(keep=word.startswith("k"))
    else:
        return False
    return True


def listen(controls: Controls, tell: Callable[[str], None]) -> None:
    """To the terminal, from a thread. An answer counts only for a question that is open when it comes."""
    if hasattr(signal, "SIGTTIN"):  # or a run in the background would be suspended, wherever its knobs are
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    threading.Thread(target=_listen, args=(sys.stdin.fileno(), controls, tell), daemon=True).start()


def _listen(terminal: int, controls: Controls, tell: Callable[[str], None]) -> None:
    while controls.status.phase != "ended":
        line = None
        with contextlib.suppress(OSError):  # in the background
            line = os.read(terminal, 4096)  # unbuffered, since a thread inside sys.stdin would crash the exit
        word, question = (line or b"").decode(errors="replace").strip().lower(), controls.status.question
        if question and line == b"":  # Ctrl-D
            controls.answer(question.number, False)
        elif not line:
            time.sleep(1)
        elif question and word in ANSWERS:
            controls.answer(question.number, ANSWERS[word])
        elif not obey(controls, word):
            tell(f"{HELP}{' y or n answers.' * bool(question)}")
