import itertools

from nbmonitor.views.pacing import Pacing
from tests.support.long_run import LongRun


def frames(seconds, trains_from_s):
    """When a view is drawn during one long cell."""
    job, pacing, drawn = LongRun(), Pacing(), []
    before = job.recorder.recording()
    job.train(1)
    for now in (tick / 2 for tick in range(2 * seconds)):
        if pacing.is_due(now, busy=True):
            drawn.append(now)
            pacing.drew(job.recorder.recording() if now >= trains_from_s else before)
    return drawn


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_frames_slow_down_as_a_run_goes_on_but_never_past_five_seconds():
    waits = gaps(frames(3600, trains_from_s=0))
    assert waits[:10] == [1.0] * 10
    assert waits == sorted(waits)
    assert 4 < waits[-1] <= 5


def test_training_that_begins_late_in_a_cell_gets_quick_frames():
    after = [at for at in frames(700, trains_from_s=600) if at >= 600]
    assert after[0] < 605
    assert gaps(after)[:10] == [1.0] * 10
