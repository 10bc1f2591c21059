from dshd.api import Event
from dshd.api.daemon import DaemonStarted, EngineStopped
from dshd.bus import BACKLOG, Bus


async def test_a_subscriber_gets_its_kinds_in_order():
    bus = Bus()
    with bus.subscribe(EngineStopped) as stops, bus.subscribe(Event) as everything:
        events = [EngineStopped(1), DaemonStarted("explicit"), EngineStopped(2)]
        for event in events:
            bus.publish(event)
        assert [await stops.receive() for _ in range(2)] == events[::2]
        assert [await everything.receive() for _ in range(3)] == events


async def test_one_that_falls_behind_is_dropped_alone():
    bus = Bus()
    with bus.subscribe(Event) as slow, bus.subscribe(Event) as quick:
        for number in range(BACKLOG + 5):
            bus.publish(EngineStopped(number))
            assert (await quick.receive()).pid == number
        assert len([event async for event in slow]) == BACKLOG
