"""The warplock program, kept running beside this one. `src/cli/jit.rs` is the other end."""

import atexit
import json
import os
import select
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

DEFAULT_TIMEOUT_SECONDS = 30


class WorkerError(Exception):
    pass


def find_program() -> str:
    """pip puts it in a `bin` beside one of the folders that hold this package."""
    installed = (folder / "bin" / "warplock" for folder in Path(__file__).parents[1:5])
    program = next((str(path) for path in installed if path.is_file()), None) or shutil.which("warplock")
    if program is None:
        raise WorkerError("the warplock program is neither beside its package nor on PATH")
    return program


class Worker:
    _process: "subprocess.Popen[bytes] | None"
    _folder: str

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self._stop)

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        seconds = float(os.environ.get("WARPLOCK_TIMEOUT") or DEFAULT_TIMEOUT_SECONDS)
        with self._lock:
            try:
                answer: dict[str, Any] = json.loads(self._exchange(json.dumps(request) + "\n", seconds))
            except BaseException:
                # Its answer would be taken for that to the next request.
                self._stop()
                raise
        if "error" in answer:
            raise WorkerError(answer["error"])
        return answer

    def start(self) -> None:
        """Ahead of the first request, so that nobody waits for it."""
        with self._lock:
            self._running()

    def _exchange(self, line: str, seconds: float) -> bytes:
        deadline, process = time.monotonic() + seconds, self._running()
        assert process.stdin and process.stdout
        process.stdin.write(line.encode())
        poll, answer = select.poll(), b""
        poll.register(process.stdout, select.POLLIN)
        while not answer.endswith(b"\n"):
            if not poll.poll(1000 * max(deadline - time.monotonic(), 0)):
                raise WorkerError(f"it took over {seconds:g} s; WARPLOCK_TIMEOUT allows more")
            if not (piece := process.stdout.read(1 << 16)):
                raise WorkerError(f"the warplock program ended with status {process.wait()}")
            answer += piece
        return answer

    def _running(self) -> "subprocess.Popen[bytes]":
        # Reports name files from the current folder.
        if self._process is None or self._process.poll() is not None or self._folder != os.getcwd():
            self._stop()
            command, pipe = [find_program(), "jit-worker"], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
            self._folder = os.getcwd()
        return self._process

    def _stop(self) -> None:
        if self._process is not None:
            with self._process as process:
                process.terminate()
            self._process = None

    def _forget(self) -> None:
        self._process = None
        self._lock = threading.Lock()
        self._folder = ""
