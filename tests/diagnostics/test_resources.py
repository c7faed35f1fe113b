"""The machine's limits, read from a made-up root folder."""

import os

import pytest

from shapewright.diagnostics import ShapewrightError, resources

GIB = 2**30
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/job",
    "sys/fs/cgroup/pod/job/memory.max": "max",
    "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/memory.max": 2 * GIB,
    "sys/fs/cgroup/pod/cpu.max": "250000 100000",
}
# Inside a container, the path names the host's group, and that group is mounted as the root.
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/1\n1:cpu,cpuacct:/docker/1\n0::/",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 2 * GIB,
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 300000,
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Eight cores and 64 GiB, with the given files."""
    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 64, "SC_PAGE_SIZE": GIB}.get)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_tightest_cgroup_counts(machine, files):
    machine(files)
    assert (resources.available_cores(), resources.available_memory()) == (3, 2 * GIB)


def hyperthreads(cores):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return {siblings.format(n): f"{n % cores},{n % cores + cores}" for n in range(2 * cores)}


CPUSET_1 = {"proc/self/cgroup": "3:cpuset:/", "sys/fs/cgroup/cpuset/cpuset.effective_cpus": "1,4-6"}
CPUSET_2 = {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpuset.cpus.effective": "0-11,64-75"}


@pytest.mark.parametrize(
    ("logical", "files", "cores"),
    [
        (96, {}, 96),
        (128, hyperthreads(64), 64),
        (12, hyperthreads(6), 8),
        (2, hyperthreads(1), 2),
        (128, hyperthreads(64) | VERSION_1, 3),
        (128, hyperthreads(64) | VERSION_2, 3),
        (128, hyperthreads(64) | CPUSET_1, 4),
        (128, hyperthreads(64) | CPUSET_2, 12),
    ],
)
def test_the_machines_cores_whatever_the_affinity(machine, monkeypatch, logical, files, cores):
    machine(files)
    monkeypatch.setattr(os, "cpu_count", lambda: logical)
    assert resources.machine_cores() == cores


def test_swap_adds_and_what_is_held_subtracts(machine):
    machine({"proc/meminfo": "SwapTotal: 2097152 kB", "proc/self/status": "RssAnon:\t1048576 kB"})
    resources.require_memory(65 * GIB, "it", "less")
    with pytest.raises(ShapewrightError, match=r"66\.0 GiB of memory, .* the 65\.0 GiB left"):
        resources.require_memory(66 * GIB, "it", "less")


def test_systems_without_these_files_and_calls(machine, monkeypatch):
    assert (resources.available_cores(), resources.available_memory()) == (8, 64 * GIB)
    for name in "sched_getaffinity", "sysconf", "sysconf_names":
        monkeypatch.delattr(os, name)
    assert (resources.available_cores(), resources.available_memory()) == (os.cpu_count(), None)
