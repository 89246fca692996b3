import subprocess
import sys

PROGRAM = """
import gc, threading, time
import ray
from capsweep.sweep.session import ray_session

def free_handles():
    while handles:
        cycle = [handles.pop()]
        cycle.append(cycle)
        del cycle
        if gc.isenabled():
            gc.collect(0)
        time.sleep(0.0002)

with ray_session(None, []):
    handles = [ray.put(number) for number in range(2000)]
    threading.Thread(target=free_handles, daemon=True).start()
print("survived", gc.isenabled())
"""


def test_another_threads_garbage_collection_cannot_end_the_process_as_ray_shuts_down():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "survived True\n"
