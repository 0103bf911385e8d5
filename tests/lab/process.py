"""Child processes that log to a file and never outlive the process that started them."""

import functools
import os
import signal
import subprocess
import time
from pathlib import Path

from tests.lab.polling import eventually
from tests.lab.programs import LabError


@functools.cache
def _reaper():
    """The leader of the children's process group, which kills it when our end of a pipe closes."""
    return subprocess.Popen(
        ["/bin/sh", "-c", "trap '' HUP; read _; kill -9 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


def _environment(changes):
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(command, *, env=None, timeout=60, input="", cwd=None):
    """Run a command to its end. `env` adds to the environment; a value of None removes."""
    return subprocess.run(
        [str(word) for word in command],
        env=_environment(env),
        timeout=timeout,
        input=input,
        cwd=cwd,
        capture_output=True,
        text=True,
        process_group=_reaper().pid,
    )


class Process:
    """A command that can be started, signalled and started again. Both streams go to `log`."""

    def __init__(self, command, log, *, env=None, cwd=None):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self.env = env
        self.cwd = cwd
        self._child = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def ready(self):
        """Servers override this."""
        return True

    def start(self, *, wait=True):
        if not self.running:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("ab") as log:
                self._child = subprocess.Popen(
                    self.command,
                    env=_environment(self.env),
                    cwd=self.cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=_reaper().pid,
                )
        return self.wait_ready() if wait else self

    def wait_ready(self, timeout=180):
        deadline = time.monotonic() + timeout
        while not self._ready_yet():
            if not self.running:
                raise LabError(f"{self.command[0]} exited with {self.returncode}:\n{self.tail()}")
            if time.monotonic() > deadline:
                self.kill()
                raise LabError(f"{self.command[0]} was not ready in {timeout} s:\n{self.tail()}")
            time.sleep(0.05)
        return self

    def _ready_yet(self):
        try:
            return self.ready()
        except AssertionError:
            return False

    @property
    def pid(self):
        return self._child.pid

    @property
    def returncode(self):
        return self._child.poll()

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    @property
    def output(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def tail(self, lines=40):
        return "\n".join(self.output.splitlines()[-lines:])

    def wait_for_output(self, text, timeout=30):
        def seen():
            assert text in self.output, f"{text!r} is not in {self.log}:\n{self.tail()}"
            return True

        eventually(seen, timeout=timeout)

    def send(self, number):
        if self.running:
            self._child.send_signal(number)

    def wait(self, timeout=30):
        return self._child.wait(timeout)

    def stop(self, timeout=30):
        """Send SIGTERM and return the exit status."""
        self.send(signal.SIGTERM)
        self.resume()
        return self.wait(timeout)

    def kill(self):
        if self.running:
            self._child.kill()
            self._child.wait()

    def restart(self):
        self.kill()
        return self.start()

    def pause(self):
        self.send(signal.SIGSTOP)

    def resume(self):
        self.send(signal.SIGCONT)
