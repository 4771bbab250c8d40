import itertools
import multiprocessing
import os
import subprocess
import sys
import time
from multiprocessing import shared_memory

import pytest

from nbmonitor.host import readings as host
from nbmonitor.host.cgroup import Cgroup
from nbmonitor.recording import series

pytestmark = pytest.mark.slow

MIB = 2**20
SPIN = "import time\nwhile time.process_time() < 0.5: pass\nprint(flush=True)\ninput()"


@pytest.mark.alone
def test_a_childs_cpu_counts_once_while_it_lives_and_after_it_ends():
    cpu = host.Cpu(host.Family())
    assert set(cpu().values()) == {None}

    def seconds_during(action):
        began = time.perf_counter()
        action()
        return {name: cores * (time.perf_counter() - began) for name, cores in cpu().items() if cores is not None}

    with subprocess.Popen([sys.executable, "-c", SPIN], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        alive = seconds_during(child.stdout.readline)
        ended = seconds_during(lambda: child.communicate(b"\n"))
    assert alive[series.CPU_WORKERS] == pytest.approx(0.5, abs=0.1)
    assert alive[series.CPU_MAIN] < 0.1
    assert ended[series.CPU_WORKERS] < 0.1


@pytest.mark.alone
def test_pages_shared_with_workers_count_once():
    ram = host.Ram(Cgroup())
    block = bytearray(os.urandom(MIB)) * 400
    before = ram()[series.RAM]
    workers = [multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,)) for _ in range(4)]
    for worker in workers:
        worker.start()
    after = ram()[series.RAM]
    for worker in workers:
        worker.kill()
        worker.join()
    assert after - before < len(block)


@pytest.mark.alone
def test_shared_memory_and_reads(tmp_path):
    reads = host.Reads(host.Family())
    (tmp_path / "data").write_bytes(bytes(50 * MIB))
    before = host.read_shm()[series.SHM]
    block = shared_memory.SharedMemory(create=True, size=20 * MIB)
    block.buf[:] = bytes(20 * MIB)
    grown = host.read_shm()[series.SHM] - before
    block.close()
    block.unlink()
    assert grown == pytest.approx(20 * MIB, rel=0.2)
    began = time.perf_counter()
    reads()
    (tmp_path / "data").read_bytes()
    assert reads()[series.READS] * (time.perf_counter() - began) >= 50 * MIB


def test_processes_are_listed_again_only_when_one_has_started(monkeypatch):
    newest, family = ["7"], host.Family()
    monkeypatch.setattr(host, "_newest_pid", lambda: newest[0])
    family.refresh()
    before = len(family)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        family.refresh()
        assert len(family) == before
        newest[0] = None  # as where the system does not say
        family.refresh()
        assert len(family) == before + 1
        child.communicate(b"\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs the counts of bytes read")
@pytest.mark.parametrize(("probe", "name"), [(host.Cpu, series.CPU_WORKERS), (host.Reads, series.READS)])
def test_a_worker_that_ends_during_a_poll_does_not_make_its_whole_work_new(probe, name, monkeypatch):
    work = f"open('/dev/zero', 'rb').read(10**8)\n{SPIN}"
    with subprocess.Popen([sys.executable, "-c", work], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        family = host.Family()
        family.refresh()
        read, each = probe(family), family.each
        monkeypatch.setattr(host.time, "perf_counter", itertools.count().__next__)
        read()
        with monkeypatch.context() as ending:
            ending.setattr(family, "each", lambda read: worker.communicate(b"\n") and each(read))
            read()
        assert read()[name] < (0.05 if probe is host.Cpu else 10**6)
