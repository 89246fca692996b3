"""The private methods of matplotlib that are used, to keep it from measuring things again.

They change no pixel. Should a release drop them, the figures are only slower to draw.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text


@contextmanager
def remembering_texts() -> Iterator[None]:
    """Inside this, the same words in the same font and alignment are measured once."""
    measure = getattr(Text, "_get_layout", None)
    if measure is None:
        yield
        return
    known: dict[tuple[Any, ...], Any] = {}

    def remembered(text: Any, renderer: Any) -> Any:
        if text.get_wrap() or "\n" in text.get_text():  # several lines depend on more
            return measure(text, renderer)
        depends_on = (
            type(renderer),
            text.figure.dpi,
            text.get_text(),
            hash(text.get_fontproperties()),  # which is what makes two of them equal
            text.get_rotation(),
            text.get_rotation_mode(),
            text.get_horizontalalignment(),
            text.get_verticalalignment(),
        )
        if depends_on not in known:
            known[depends_on] = measure(text, renderer)
        return known[depends_on]

    Text._get_layout = remembered  # type: ignore[attr-defined]
    try:
        yield
    finally:
        Text._get_layout = measure  # type: ignore[attr-defined]


def remember_ticks(figure: Figure) -> None:
    """matplotlib places and measures an axis's ticks four times in each layout and drawing.

    After this it does so only when the axis has moved. Call it again if the figure is edited.
    """
    if not hasattr(Axis, "_update_ticks") or not hasattr(Axis, "_get_ticklabel_bboxes"):
        return
    for axes in figure.axes:
        every_axis: list[Any] = [axes.xaxis, axes.yaxis]
        for axis in every_axis:
            memory = _LastTicks(axis)
            axis._update_ticks = memory.ticks
            axis._get_ticklabel_bboxes = memory.label_boxes


class _LastTicks:
    """Each result is kept beside all that it depends on."""

    def __init__(self, axis: Any) -> None:
        self._axis = axis
        self._ticks: Any = None
        self._ticks_depend_on: tuple[Any, ...] = ()
        self._boxes: Any = None
        self._boxes_depend_on: tuple[Any, ...] = ()

    def ticks(self) -> Any:
        axis = self._axis
        leader = axis.get_major_locator().axis or axis  # shared axes have one locator
        depends_on = (*axis.get_view_interval(), leader.get_tick_space())
        if depends_on != self._ticks_depend_on:
            self._ticks = type(axis)._update_ticks(axis)
            self._ticks_depend_on = depends_on
        return self._ticks

    def label_boxes(self, ticks: Any, renderer: Any = None) -> Any:
        axis = self._axis
        depends_on = (renderer, self._ticks_depend_on, axis.axes.bbox.bounds)
        if depends_on != self._boxes_depend_on:
            self._boxes = type(axis)._get_ticklabel_bboxes(axis, ticks, renderer)
            self._boxes_depend_on = depends_on
        return self._boxes
