"""A server in a process of its own, which a test reaches by a pipe and so without the control system."""

import json
import os
import pkgutil
import select
import subprocess
import sys

from machine import loopback


class Host:
    """`server` names a class, as module:Class. `number` chooses its ports."""

    def __init__(self, server, number=0):
        self._server, self._number, self.process = server, number, None

    def boot(self, **options):
        assert loopback.outside and not self.process
        command = loopback.command("machine.hosts:serve", self._server, str(self._number), json.dumps(options))
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._answer()

    def kill(self):
        if process := self.process:
            self.process = None
            with process:
                process.kill()

    def call(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        if select.select([self.process.stdout], [], [], 90)[0] and (line := self.process.stdout.readline()):
            return json.loads(line)
        self.kill()
        raise RuntimeError(f"{self._server} does not answer")


def serve(arguments):
    """Answers each line of input, which calls a method of the server, until the input ends."""
    assert loopback.outside
    name, number, options = arguments
    for keys, first in (
        (("EPICS_CAS_SERVER_PORT",), loopback.CA_PORT),
        (("EPICS_PVAS_SERVER_PORT", "EPICS_PVAS_BROADCAST_PORT"), loopback.PVA_PORT),
    ):
        os.environ.update(dict.fromkeys(keys, str(first + int(number))))
    os.environ["TANGO_END_POINT"] = f"giop:tcp:{loopback.LOOPBACK}:{loopback.TANGO_PORT + int(number)}"
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the servers print there
    try:
        server = pkgutil.resolve_name(name)(**json.loads(options))
        print(json.dumps("ready"), file=answers)
        for line in sys.stdin:
            method, *given = json.loads(line)
            print(json.dumps(getattr(server, method)(*given)), file=answers)
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(0)  # whatever threads the server has
