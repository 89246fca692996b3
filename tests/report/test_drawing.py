"""What makes a report quick changes nothing in it."""

import io
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

from capsweep.report.figures import style
from capsweep.report.figures.phone import stack_panels

IN_FORKS = """
import os
from capsweep.report import parallel
os.sched_getaffinity = lambda _: {0, 1}
with parallel.started(os.getpid) as task:
    assert task.result() != os.getpid()
results = parallel.results_of([lambda n=n: (n, os.getpid()) for n in range(5)])
numbers, pids = zip(*results)
assert numbers == (0, 1, 2, 3, 4) and len({os.getpid(), *pids}) == 3
for task in (lambda: 1 / 0, lambda: os._exit(1)):
    try:
        parallel.results_of([int, task])
    except Exception as error:
        print(type(error).__name__)
"""


def pictures():
    """For a desk and for a phone."""
    with style.styled():
        figure, every = style.panels(2, sharey=True)
        figure.set_dpi(60)
        for axes in every:
            style.band(axes, {1: [2, 3], 20: [4, 7]}, 0, "Größe")
            axes.set(xlabel="2", ylabel="2")
        style.legend(figure)
        plot = style.Plot("", "", "", figure)
        wide = Image.open(io.BytesIO(plot.png()))
        stack_panels(figure)
        return wide, Image.open(io.BytesIO(plot.png()))


def test_remembering_sizes_changes_no_pixel(monkeypatch):
    quick = pictures()
    monkeypatch.setattr(style, "remember_ticks", lambda _: None)
    monkeypatch.setattr(style, "remembering_texts", nullcontext)
    for one, other in zip(quick, pictures(), strict=True):
        assert np.array_equal(one, other) and np.asarray(one).min() < 50
        assert one.info["dpi"] == pytest.approx((60, 60), abs=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forks_give_their_results_in_order_or_an_error():
    done = subprocess.run([sys.executable, "-c", IN_FORKS], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["ZeroDivisionError", "RuntimeError"], "")
