"""Starts every process of the tests of control systems, and none unless it is confined to loopback.

    unshare --net python loopback.py OUTSIDE MODULE:FUNCTION ARGUMENTS...

OUTSIDE names the network namespace that this must not be in. The function gets the list of arguments.
"""

import functools
import inspect
import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

LOOPBACK, HOSTS = "127.0.0.1", 3  # so many servers may run at once, each with its own ports
CA_PORT, PVA_PORT, TANGO_PORT = 25010, 25020, 25030  # of the first; none is ever given to a client
CONFINED = {
    "EPICS_CA_ADDR_LIST": " ".join(f"{LOOPBACK}:{CA_PORT + host}" for host in range(HOSTS)),
    "EPICS_PVA_ADDR_LIST": " ".join(f"{LOOPBACK}:{PVA_PORT + host}" for host in range(HOSTS)),
    **{f"EPICS_{kind}S_{key}_ADDR_LIST": LOOPBACK for kind in ("CA", "PVA") for key in ("INTF", "BEACON")},
    **{f"EPICS_{kind}{key}_ADDR_LIST": "NO" for kind in ("CA", "PVA") for key in ("_AUTO", "S_AUTO_BEACON")},
    **dict.fromkeys(("EPICS_CA_NAME_SERVERS", "EPICS_PVA_NAME_SERVERS"), ""),
    **dict.fromkeys(("EPICS_CA_REPEATER_PORT", "EPICS_CAS_BEACON_PORT"), str(CA_PORT - 1)),
    "EPICS_PVA_BROADCAST_PORT": str(PVA_PORT - 1),
    "TANGO_HOST": f"{LOOPBACK}:{TANGO_PORT - 1}",
    "TANGO_TELEMETRY_ENABLE": "off",
}
outside = None  # known only to a process that has been confined


def namespace():
    return str(Path("/proc/self/ns/net").readlink())


def command(function, *arguments):
    """Runs in this process's namespace if that is confined, and otherwise in a new one."""
    prefix = [] if outside else ["unshare", "--net"]
    return [*prefix, sys.executable, __file__, outside or namespace(), function, *arguments]


def confine(other):
    global outside
    assert other.startswith("net:[") and namespace() != other
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    links = subprocess.run(["ip", "-json", "link", "show", "up"], check=True, capture_output=True).stdout
    assert [link["ifname"] for link in json.loads(links) if link] == ["lo"]
    os.environ.update(CONFINED)
    outside = other


def confined(test):
    """Has another pytest run the test inside a new namespace, in one go with the other chosen tests of its file."""

    @functools.wraps(test)
    def run(request, **arguments):
        if outside:
            return test(**arguments)
        if not all(map(shutil.which, ("unshare", "ip"))) or os.geteuid():
            request.getfixturevalue("missing")("a network namespace needs root, util-linux and iproute2")
        chosen = tuple(item.name for item in request.session.items if item.path == request.path)
        folder = request.getfixturevalue("tmp_path_factory").getbasetemp() / request.path.stem
        complaint = _complaints(request.path, chosen, folder).get(request.node.name, "It did not run.")
        assert not complaint, complaint
        return None

    own = inspect.signature(test)
    first = inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = own.replace(parameters=[first, *own.parameters.values()])
    return run


@functools.cache
def _complaints(file, names, folder):
    report = folder.with_suffix(".xml")
    options = ["-qs", "-p", "no:cacheprovider", f"--basetemp={folder}", f"--junitxml={report}"]
    plain = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # which starts sooner
    try:
        subprocess.run(
            command("pytest:main", *options, *(f"{file}::{name}" for name in names)), env=plain, timeout=1500
        )
        cases = ElementTree.parse(report).iter("testcase")
    except (subprocess.TimeoutExpired, FileNotFoundError) as error:
        return dict.fromkeys(names, str(error))
    found = {}
    for case in cases:  # one that has passed is empty, and one may come twice if its teardown fails
        told = "".join(f"{each.tag}: {each.text}\n" for each in case)
        found[case.get("name")] = found.get(case.get("name"), "") + told
    return found


if __name__ == "__main__":
    _, other, function, *arguments = sys.argv
    sys.path[0] = str(Path(__file__).parents[1])
    pkgutil.resolve_name("machine.loopback:confine")(other)  # in the module that the others import
    sys.exit(pkgutil.resolve_name(function)(arguments))
