import gc
import queue
import threading
import time
import weakref

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset

import nbmonitor
from tests.support.results import codes, finding, only_run
from tests.support.training import Net, Rows, RowStream, fed, starved, train


def names(monitor):
    return {loader["name"]: loader["batches"] for loader in only_run(monitor)["loaders"]}


@pytest.mark.slow
def test_starved_and_then_fed():
    with nbmonitor.monitor() as slow:
        starved()
    with nbmonitor.monitor() as fast:
        fed()
    assert only_run(slow)["verdict"] == "waiting-for-data"
    assert "train_loader" in only_run(slow)["headline"]
    assert finding(only_run(slow), "slow-loader")["loader"] == "train_loader"
    assert only_run(fast)["verdict"] == "compute-bound"
    assert codes(only_run(fast)["findings"], alarms_only=True) == []


@pytest.mark.slow
def test_wait_agrees_with_a_stopwatch_and_no_workers_means_no_queue():
    loader, waited_s = DataLoader(Rows(30, 0.01), batch_size=4), 0.0
    with nbmonitor.monitor() as monitor:
        batches = iter(loader)
        for _ in range(8):
            began = time.perf_counter()
            next(batches)
            waited_s += time.perf_counter() - began
    (seen,) = only_run(monitor)["loaders"]
    assert seen["wait_s"] == pytest.approx(waited_s, rel=0.1)
    assert (seen["samples"], seen["queue_mean"], seen["queue_capacity"]) == (30, None, None)
    assert seen["samples_per_s"] == pytest.approx(30 / waited_s, rel=0.1)


def with_stopwatch(loader, waits_s):
    """Notes the wait for each batch, and last the one for the end of the pass."""
    asked_at = time.perf_counter()
    for batch in loader:
        waits_s.append(time.perf_counter() - asked_at)
        yield batch
        asked_at = time.perf_counter()
    waits_s.append(time.perf_counter() - asked_at)


def splits_the_wait_as_the_stopwatch_does(time_s, waits_s):
    """The first batch of each of the two workers is part of their start, and so is stopping them."""
    data_s = sum(waits_s[2:-1])
    assert time_s["data"] == pytest.approx(data_s, abs=0.05, rel=0.1)
    assert time_s["worker_start"] == pytest.approx(sum(waits_s) - data_s, abs=0.05, rel=0.1)


@pytest.mark.alone
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_that_keep_up_fill_the_queue_and_their_start_is_counted_apart(context):
    loader = DataLoader(Rows(160), batch_size=4, num_workers=2, multiprocessing_context=context)
    with nbmonitor.monitor() as monitor:
        train(with_stopwatch(loader, waits_s := []), Net(0.03))
    run = only_run(monitor)
    (seen,) = run["loaders"]
    assert (seen["batches"], seen["num_workers"], seen["queue_capacity"]) == (40, 2, 4)
    assert 3 < seen["queue_mean"] <= 4
    assert run["time_s"]["worker_start"] > (0.5 if context == "spawn" else 0)
    assert run["time_s"]["data"] < 0.5
    splits_the_wait_as_the_stopwatch_does(run["time_s"], waits_s)


@pytest.mark.alone
def test_a_worker_that_starts_later_than_the_first_is_start_up_too():
    loader = DataLoader(Rows(20), num_workers=2, worker_init_fn=lambda worker: time.sleep(1.5 * worker))
    with nbmonitor.monitor() as monitor:
        train(with_stopwatch(loader, waits_s := []))
    time_s = only_run(monitor)["time_s"]
    assert time_s["worker_start"] > 1.0
    assert time_s["data"] < 0.5
    splits_the_wait_as_the_stopwatch_does(time_s, waits_s)


@pytest.mark.slow
def test_workers_that_fall_behind_leave_the_queue_empty():
    loader = DataLoader(Rows(120, 0.012), batch_size=4, num_workers=1)
    with nbmonitor.monitor() as monitor:
        train(loader)
    run = only_run(monitor)
    assert run["verdict"] == "waiting-for-data"
    assert run["loaders"][0]["queue_mean"] < 0.3


@pytest.mark.slow
def test_taking_a_batch_from_a_worker_is_timed_without_the_wait_for_it():
    def hand_over_s(tensors):
        loader = DataLoader(Rows(12, 0.1), num_workers=1, collate_fn=lambda _: [torch.ones(4) for _ in range(tensors)])
        with nbmonitor.monitor() as monitor:
            for _ in loader:
                pass
        (tally,) = monitor._engine.recording().runs[0].total.loaders.values()
        return tally.hand_over.value

    assert 0 < 3 * hand_over_s(1) < min(0.1, hand_over_s(40))


@pytest.mark.slow
def test_end_markers_are_not_batches_in_the_queue():
    loader = DataLoader(RowStream(4), batch_size=4, num_workers=2, prefetch_factor=4)
    with nbmonitor.monitor() as monitor:
        train(loader, Net(0.2))
    (seen,) = only_run(monitor)["loaders"]
    assert (seen["batches"], seen["samples"], seen["queue_mean"]) == (2, 8, 1.0)


def test_a_loader_and_an_iterator_made_before_the_monitor():
    early_loader = DataLoader(Rows(40), batch_size=2, num_workers=1, persistent_workers=True)
    batches = iter(early_loader)
    next(batches)
    with nbmonitor.monitor() as monitor:
        train(batches)
        train(early_loader)
    assert names(monitor) == {"early_loader": 39}


@pytest.mark.alone
def test_a_slow_validation_loader_is_not_billed_to_training():
    train_loader, val_loader = DataLoader(Rows(40), batch_size=2), DataLoader(Rows(20, 0.05), batch_size=2)
    with nbmonitor.monitor() as monitor:
        model = train(train_loader, Net(0.01))
        for x, _ in val_loader:
            model(x)
    run = only_run(monitor)
    assert run["headline"].endswith("waiting for val_loader")
    assert {each["loader"] for each in run["findings"]} <= {"val_loader", None}
    assert run["steps"] == 20


def test_names_from_a_dict_an_attribute_and_the_data_sets_class():
    class Trainer:
        def fit(self):
            self.held_loader = DataLoader(Rows(3))
            train(self.held_loader)

    loaders = {"train": DataLoader(Rows(1)), "val": DataLoader(Rows(2))}
    first, second = Rows(4), Rows(5)
    with nbmonitor.monitor() as monitor:
        for loader in loaders.values():
            train(loader)
        Trainer().fit()
        for dataset in (first, second, first):
            list(DataLoader(dataset))
        for _ in range(3):
            list(DataLoader(Subset(first, [0, 1])))
    expected = {"loaders['train']": 1, "loaders['val']": 2, "held_loader": 3, "Rows": 8, "Rows #2": 5, "Subset": 6}
    assert names(monitor) == expected


def test_a_loader_inside_a_data_set_is_not_counted_twice():
    class Nested(IterableDataset):
        def __iter__(self):
            yield from DataLoader(Rows(12, 0.01), batch_size=1)

    outer = DataLoader(Nested(), batch_size=None)
    with nbmonitor.monitor() as monitor:
        train(outer)
    assert names(monitor) == {"outer": 12}


@pytest.mark.slow
def test_a_loader_read_ahead_on_another_thread_is_not_waited_for():
    ahead = queue.Queue()
    hidden_loader = DataLoader(Rows(50, 0.02))
    reader = threading.Thread(target=lambda: [*map(ahead.put, hidden_loader), ahead.put(None)])
    with nbmonitor.monitor() as monitor:
        reader.start()
        train(iter(ahead.get, None), Net(0.03))
    reader.join()
    assert only_run(monitor)["verdict"] == "compute-bound"


def test_a_peek_keeps_its_figures_and_gets_no_verdict():
    with nbmonitor.monitor() as monitor:
        next(iter(DataLoader(Rows())))
    run = only_run(monitor)
    assert (run["verdict"], run["loaders"][0]["batches"]) == ("unknown", 1)
    assert "no model ran" in run["headline"]


def test_deleted_things_are_freed_and_their_workers_end():
    with nbmonitor.monitor():
        dataset, model = Rows(), Net()
        loader = DataLoader(dataset, num_workers=1)
        batches = iter(loader)
        train([next(batches)], model)
        worker = batches._workers[0]
        references = [weakref.ref(each) for each in (dataset, model, loader, batches)]
        del dataset, model, loader, batches
        gc.collect()
        assert [reference() for reference in references] == [None] * 4
        assert not worker.is_alive()


class Keeping(Rows):
    def __init__(self, key):
        super().__init__(24)
        self.key, self.kept = key, {}

    def __getitem__(self, index):
        self.kept[self.key(index)] = None
        return super().__getitem__(index)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: Subset(rows, range(16))])
@pytest.mark.parametrize(("key", "name"), [(lambda index: index, "self.kept"), (lambda index: index % 2, None)])
@pytest.mark.parametrize(("batch_size", "workers"), [(4, 0), (1, 0), (2, 1)])
def test_a_dict_that_gains_an_entry_for_each_example_is_the_data_sets_own_cache(wrap, key, name, batch_size, workers):
    with nbmonitor.monitor() as monitor:
        train(DataLoader(wrap(Keeping(key)), batch_size, num_workers=workers))
    (loader,) = monitor._engine.recording().latest.loaders.values()
    assert loader.own_cache == name
