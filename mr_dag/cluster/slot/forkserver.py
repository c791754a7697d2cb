"""The process that has imported everything heavy, and forks a fresh slot in milliseconds.

It never runs a job's code, so each slot starts clean. It has one thread, so forking is safe.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import struct
import traceback
from typing import NoReturn

#: A slot's process id, and then ``FORKED`` or the exit code, negative for a signal.
NOTICE = struct.Struct("<ii")
FORKED = 1 << 16
#: A request is one byte with a slot's pipe, log and position word.
_DESCRIPTORS = 3


def serve(descriptor: int) -> NoReturn:
    from mr_dag.cluster.slot import main, preloading

    problem = ""
    try:
        main.warm_up()
    except Exception:
        problem = traceback.format_exc()
    # The collector would otherwise write to every page that the slots share.
    gc.freeze()

    control = socket.socket(fileno=descriptor)
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    server = os.getpid()
    slots: set[int] = set()
    # The descriptor keeps the number that it had in the worker, which may be too high for select().
    poller = select.poll()
    for source in (control, woken):
        poller.register(source, select.POLLIN)
    try:
        while True:
            ready = dict(poller.poll())
            if woken.fileno() in ready:
                woken.recv(4096)
                _reap(slots, control)
                preloading.import_used()
            if control.fileno() not in ready:
                continue
            request, descriptors, _, _ = socket.recv_fds(control, 1, _DESCRIPTORS)
            if not request:
                break
            pid = os.fork()
            if pid == 0:
                try:
                    os.setpgid(0, 0)
                    signal.set_wakeup_fd(-1)
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    for inherited in (control, woken, waker):
                        inherited.close()
                    main.main(server, problem, *descriptors)
                finally:
                    os._exit(1)
            # Both sides make the group, so it exists before anyone can want to kill it.
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)
            slots.add(pid)
            for sent in descriptors:
                os.close(sent)
            control.sendall(NOTICE.pack(pid, FORKED))
    except ConnectionError:
        pass
    except Exception:
        traceback.print_exc()
    finally:
        for pid in slots:
            kill_group(pid)
        for pid in slots:
            os.waitpid(pid, 0)
        os._exit(0)


def kill_group(pid: int) -> None:
    """Kill a slot and the processes that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _reap(slots: set[int], control: socket.socket) -> None:
    while slots:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return
        slots.discard(pid)
        kill_group(pid)
        control.sendall(NOTICE.pack(pid, os.waitstatus_to_exitcode(status)))
