import pytest

from nbmonitor.faults import Faults
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.idle import IdleTimer
from nbmonitor.instrument.installer import Installer
from nbmonitor.instrument.waits import WaitTimer
from nbmonitor.settings import Settings
from tests.support.player import LOADER, Player


@pytest.mark.parametrize(("wait_s", "least", "most"), [(0.0015, 30, 50), (0.0004, 10, 20), (0.00012, 3, 8)])
def test_the_less_of_a_second_goes_to_loading_the_fewer_waits_are_split_up(wait_s, least, most):
    player, faults = Player(), Faults()
    player.now = 100.0
    context = HookContext(player.recorder, faults, Settings, Installer(faults), IdleTimer({}, faults))
    timer = WaitTimer(context, player.run, LOADER)
    for _ in range(500):
        timer.begin("source")
        player.now += wait_s
        timer.end(4)
        player.now += 0.002 - wait_s
    assert least <= timer.current.tally.load.batches <= most
