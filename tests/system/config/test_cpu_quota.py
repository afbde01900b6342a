"""The default counts under a CPU quota, with made-up cgroup files in a mount namespace."""

import os
import subprocess

import pytest

from harness.daemon import echo

UNSHARE = "unshare", "--map-root-user", "--mount"
MOUNT = 'mount --bind "$0/fs" /sys/fs/cgroup && mount --bind "$0/own" /proc/$$/cgroup && exec "$@"'
V1 = "3:cpuset:/other\n2:cpuacct,cpu:/a/b\n0::/"


def v1_quota(cgroup, quota):
    return {f"cpu{cgroup}/cpu.cfs_quota_us": quota, f"cpu{cgroup}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize("own, files, cpus", [
    ("0::/a/b", {"a/b/cpu.max": "100000 100000"}, 1),
    ("0::/a/b", {"a/b/cpu.max": "100001 100000"}, 2),
    ("0::/a/b", {"a/b/cpu.max": "1000 100000"}, 1),
    ("0::/a/b", {"a/b/cpu.max": "900000 100000"}, 2),
    ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/c/cpu.max": "1000 100000"}, 2),
    ("0::/a/b", {"a/b/cpu.max": "200000 100000", "a/cpu.max": "500000 500000"}, 1),
    ("0::/a:b c", {"a:b c/cpu.max": "100000 100000"}, 1),
    ("0::/", {"cpu.max": "100000 100000"}, 1),
    ("0::/../a", {"cpu.max": "100000 100000"}, 2),
    ("0::/a\nnonsense", {"a/cpu.max": "100000 0", "cpu.max": ""}, 2),
    (V1, v1_quota("/a/b", 50000), 1),
    (V1, v1_quota("/a/b", -1) | v1_quota("/other", 50000), 2),
    (V1, v1_quota("/a/b", -1) | v1_quota("/a", 50000), 1),
    (V1, v1_quota("", 50000), 1),
])
def test_defaults_follow_the_quota_and_the_mask(pool_arknetd, net, directory, own, files, cpus):
    mask = sorted(os.sched_getaffinity(0))[:2]
    if len(mask) < 2:
        pytest.skip("one CPU hides any quota")
    for name, text in {"../own": own, **files}.items():
        path = (directory / "fs" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    prefix = "taskset", "--cpu-list", "{},{}".format(*mask), *UNSHARE, "sh", "-c", MOUNT, directory
    if refusal := subprocess.run([*prefix, "true"], capture_output=True, text=True).stderr:
        pytest.skip(f"no mount namespace: {refusal.strip()}")

    daemon = pool_arknetd(echo(net.address()), settings={"io": {"model": "shared"}}, prefix=prefix)
    assert daemon.wait_for_log(r"lanes \d+, threads \d+")[0] == (
        f"lanes {4 * cpus + 1}, threads {cpus}")
