import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmonitor.recording.timeline import Point, Timeline

readings = st.lists(st.tuples(st.floats(0.01, 300), st.none() | st.floats(0, 1e6)), min_size=1, max_size=150)


@given(readings)
def test_thinning_keeps_spikes_and_totals_in_bounded_room(polls):
    timeline, now = Timeline(recent_points=4, old_points=6), 0.0
    for span_s, value in polls:
        timeline.add(Point.of(now, now + span_s, {"x": value}))
        now += span_s
    points = timeline.points()
    kept = [point.values["x"] for point in points if "x" in point.values]
    measured = [(span_s, value) for span_s, value in polls if value is not None]
    assert len(points) <= 10
    assert (points[0].start_s, points[-1].end_s) == (0.0, now)
    assert max((each.high for each in kept), default=None) == max((value for _, value in measured), default=None)
    assert min((each.low for each in kept), default=None) == min((value for _, value in measured), default=None)
    total = sum(span_s * value for span_s, value in measured)
    assert sum(each.mean * each.weight_s for each in kept) == pytest.approx(total, rel=1e-6)
