"""Both ends of Channel Access for the tests, neither of which starts unless it is confined to loopback.

    unshare --net python channel_access.py OUTSIDE ioc        serves the AWAKE line until its input ends
    nsenter --net --target ID python channel_access.py OUTSIDE steersman ARGUMENTS...
    nsenter --net --target ID python channel_access.py OUTSIDE eval CODE

OUTSIDE names the network namespace that this must not be in.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

from steersman.beam import awake

LOOPBACK = "127.0.0.1"
CONFINED = {
    **dict.fromkeys(("EPICS_CA_ADDR_LIST", "EPICS_CAS_INTF_ADDR_LIST", "EPICS_CAS_BEACON_ADDR_LIST"), LOOPBACK),
    **dict.fromkeys(("EPICS_CA_AUTO_ADDR_LIST", "EPICS_CAS_AUTO_BEACON_ADDR_LIST"), "NO"),
    **dict.fromkeys(("EPICS_CA_SERVER_PORT", "EPICS_CAS_SERVER_PORT"), "45064"),
    **dict.fromkeys(("EPICS_CA_REPEATER_PORT", "EPICS_CAS_BEACON_PORT"), "45065"),
}
LINE = awake.response("x")  # cm per µrad
IDEAL = 600 * np.array([1.2, -0.7, 0.4, 1.5, -1.1, 0.3, 0.9, -0.4, 0.6, -1.0])  # the settings of a perfect orbit
PERIOD, SETTLING, NOISE = 0.1, 0.07, 0.005  # seconds between pulses; a magnet's time constant; cm


def channel(name, field):
    return f"{name.replace('.', '_')}:{field}"


def confine(outside):
    assert outside.startswith("net:[") and str(Path("/proc/self/ns/net").readlink()) != outside
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    links = subprocess.run(["ip", "-json", "link", "show", "up"], check=True, capture_output=True).stdout
    assert [link["ifname"] for link in json.loads(links) if link] == ["lo"]
    os.environ.update(CONFINED)
    import caproto

    assert caproto.get_client_address_list() == [(LOOPBACK, 45064)]
    assert caproto.get_beacon_address_list() == [(LOOPBACK, 45065)]
    assert (caproto.get_server_address_list(), caproto.get_local_address()) == ([LOOPBACK], LOOPBACK)


async def serve():
    """Each line of input is answered with the set-points and the true RMS."""
    from caproto import AccessRights, AlarmSeverity, AlarmStatus, ChannelAlarm, ChannelDouble
    from caproto.asyncio.server import start_server

    class Refusing(ChannelDouble):
        async def verify_value(self, data):
            raise ValueError("in local mode")

    class ReadOnly(ChannelDouble):
        def check_access(self, hostname, username):
            return AccessRights.READ

    def invalid(status):
        return ChannelDouble(value=1.0, alarm=ChannelAlarm(severity=AlarmSeverity.INVALID_ALARM, status=status))

    groups = {"SET": LINE.correctors, "GET": LINE.correctors, "X": LINE.monitors, "Q": ["BEAM"]}
    records = {field: {channel(name, field): ChannelDouble(value=0.0) for name in groups[field]} for field in groups}
    odd = {"REFUSING": Refusing(value=0.0), "READ_ONLY": ReadOnly(value=0.0), "ARRAY": ChannelDouble(value=[1.0, 2.0])}
    odd |= {"BROKEN": invalid(AlarmStatus.COMM), "NEVER_SET": invalid(AlarmStatus.UDF)}
    fields, rng = np.zeros(len(IDEAL)), np.random.default_rng(100)

    def points():
        return np.array([float(record.value) for record in records["SET"].values()])

    async def publish(field, values):
        for record, value in zip(records[field].values(), values, strict=True):
            await record.write(float(value))

    async def pulse():
        while True:
            fields[:] += (points() - fields) * (1 - np.exp(-PERIOD / SETTLING))
            await publish("GET", rng.normal(fields, 0.1))
            await publish("X", rng.normal(LINE.values @ (fields - IDEAL), NOISE))
            await publish("Q", [rng.normal(1, 0.01)])
            await asyncio.sleep(PERIOD)

    async def answer(_):
        print(os.getpid(), flush=True)
        pulsing = asyncio.create_task(pulse())
        while await asyncio.to_thread(sys.stdin.readline) and not pulsing.done():
            rms = np.sqrt(np.mean((LINE.values @ (points() - IDEAL)) ** 2))
            print(json.dumps([points().tolist(), rms]), flush=True)
        os._exit(0)

    everything = {name: record for group in (*records.values(), odd) for name, record in group.items()}
    await start_server(everything, interfaces=[LOOPBACK], startup_hook=answer)


if __name__ == "__main__":
    _, outside, role, *arguments = sys.argv
    confine(outside)
    if role == "ioc":
        with socket.socket(type=socket.SOCK_DGRAM) as repeater:  # only so that the beacons are not refused
            repeater.bind((LOOPBACK, 45065))
            asyncio.run(serve())
    elif role == "steersman":
        from steersman.cli import main

        main(arguments)
    else:
        exec(arguments[0])
