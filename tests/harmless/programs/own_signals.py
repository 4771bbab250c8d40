"""Takes over some part of signal handling in the middle of a run, as named by its argument."""

import _signal
import asyncio
import ctypes
import os
import signal
import socket
import sys
import time

from tests.harmless.programs import compute, while_training


def work():
    return while_training(lambda: compute(50_000) and time.sleep(0.002) is None, 250)


def asyncio_handler():
    async def main():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        work()
        os.kill(os.getpid(), signal.SIGUSR1)
        return await asyncio.wait_for(heard.wait(), 5)

    return asyncio.run(main())


def wakeup_descriptor(set_it=lambda descriptor: signal.set_wakeup_fd(descriptor), only=bytes):
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    before = set_it(writer.fileno())
    work()
    signal.raise_signal(signal.SIGUSR1)
    return before, only(reader.recv(1000)), signal.set_wakeup_fd(-1) == writer.fileno()


def wakeup_descriptor_set_from_c():
    """As uvloop does it. It passes over the signals that it has no handler for, but needs room for its own."""
    return wakeup_descriptor(_signal.set_wakeup_fd, only=lambda numbers: numbers[-1])


def sigurg_handler():
    calls = []
    before = signal.signal(signal.SIGURG, lambda *_: calls.append(1))
    work()
    return before, calls


def handlers_set_anew():
    """As Lightning does after each fit."""
    for number in (signal.SIGINT, signal.SIGURG):
        signal.signal(number, signal.getsignal(number))
    work()


def all_signals_blocked():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    work()
    return signal.sigpending()


def termination_deferred():
    """The kernel would give the signal to any thread that had not blocked it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    os.kill(os.getpid(), signal.SIGTERM)
    work()
    return signal.sigwait({signal.SIGTERM})


def own_timers():
    rung = []
    for number, timer in ((signal.SIGPROF, signal.ITIMER_PROF), (signal.SIGALRM, signal.ITIMER_REAL)):
        signal.signal(number, lambda number, _: rung.append(number))
        signal.setitimer(timer, 0.1)
    work()
    signal.alarm(1)
    return ctypes.CDLL(None).pause(), sorted(rung)


while_training(compute, 20)
print(globals()[sys.argv[1]]())
