import subprocess
import sys

import pytest
import ray

from capsweep import InputError
from capsweep.executors.ray import session

PROGRAM = """
import gc, signal, threading, time
import psutil, ray
from capsweep.executors.ray.session import ray_session

def free_handles():
    while handles:
        cycle = [handles.pop()]
        cycle.append(cycle)
        del cycle
        if gc.isenabled():
            gc.collect(0)
        time.sleep(0.0002)

with ray_session(None, []):
    servers = [one for one in psutil.Process().children() if one.name() in ("raylet", "gcs_server")]
    for server in servers:
        server.send_signal(signal.SIGHUP)  # as a closed terminal does
    assert len(psutil.wait_procs(servers, timeout=0.3)[1]) == 2
    handles = [ray.put(number) for number in range(2000)]
    threading.Thread(target=free_handles, daemon=True).start()
print("survived", gc.isenabled())
"""


@pytest.mark.slow
def test_ray_survives_a_hangup_and_another_threads_garbage_collection_as_it_shuts_down():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "survived True\n"


@pytest.mark.slow
def test_a_ray_that_fails_to_start_is_tried_again_and_then_named(monkeypatch):
    attempts = []

    def init(*_, **named):
        attempts.append(named)
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(session.private.utils, "get_num_cpus", lambda: 10**6)
    with (
        pytest.raises(InputError, match=r"Ray did not start .* timed out"),
        session.ray_session(None, []),
    ):
        pass
    assert [named["num_cpus"] for named in attempts] == [session.local_cpus()] * 2
