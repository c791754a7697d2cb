"""Hosts as Linux namespaces: each has its own address and its own disk, and needs root.

The calling thread moves into a new network namespace that holds the switch, so nothing is added to
the machine's own network. No namespace has a name, so each one ends with its last process.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
from pathlib import Path

_CLONE_NEWNET = 0x40000000
SWITCH = "10.0.0.1"


def available():
    tools = all(map(shutil.which, ["ip", "unshare", "nsenter", "mount"]))
    probe = "ip link add br0 type bridge && ip link add type veth"
    command = ["unshare", "--net", "--mount", "sh", "-c", probe]
    return tools and os.geteuid() == 0 and subprocess.run(command).returncode == 0


def ip(arguments, prefix=()):
    subprocess.run([*prefix, "ip", *arguments.split()], check=True)


def _libc(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function} failed")


class Host:
    """Its disk is mounted at ``mount``, where every other host sees a disk of its own."""

    def __init__(self, number, mount, stack):
        self.name = f"host-{number}"
        self.address = f"10.0.0.{10 + number}"
        self._port = f"port{number}"
        script = 'mount -t tmpfs -o size=64m disk "$0" && echo up && exec cat'
        keeper = stack.enter_context(
            subprocess.Popen(
                ["unshare", "--net", "--mount", "sh", "-c", script, mount],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        assert keeper.stdout.readline() == b"up\n"
        #: Goes before a command to run it on this host.
        self.prefix = ["nsenter", "--target", str(keeper.pid), "--net", "--mount"]
        #: Its disk, as seen from outside.
        self.disk = Path(f"/proc/{keeper.pid}/root{mount}")
        ip(f"link add {self._port} up type veth peer name eth0 netns {keeper.pid}")
        for command in (
            "link set lo up",
            f"addr add {self.address}/24 dev eth0",
            "link set eth0 up",
        ):
            ip(command, self.prefix)
        self.plug_in()

    def plug_in(self):
        ip(f"link set {self._port} master switch")

    def cut_off(self):
        """Drop its packets without a word to either end."""
        ip(f"link set {self._port} nomaster")

    def wipe(self):
        for entry in self.disk.iterdir():
            shutil.rmtree(entry)


@contextlib.contextmanager
def network(hosts, mount):
    """Give so many hosts on one switch, with the caller and its new threads at ``SWITCH``."""
    mount.mkdir()
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(open("/proc/thread-self/ns/net"))
        _libc("unshare", _CLONE_NEWNET)
        stack.callback(_libc, "setns", home.fileno(), _CLONE_NEWNET)
        ip("link set lo up")
        # Without an address of its own, a bridge takes that of a port, which may be cut off.
        ip("link add switch up address 02:00:00:00:00:01 type bridge")
        ip(f"addr add {SWITCH}/24 dev switch")
        yield [Host(number, mount, stack) for number in range(hosts)]
