import threading

from nextmarker.service.admin import background


def test_monitoring_waits_until_the_reassessment_ends(monkeypatch):
    remaining_batches, counts_at_refresh, is_refreshed = list(range(100)), [], threading.Event()

    def run_next_batch(_context, _worker_id):
        return bool(remaining_batches) and remaining_batches.pop() >= 0

    def refresh_next_snapshot(_context):
        counts_at_refresh.append(len(remaining_batches))
        if not remaining_batches:
            is_refreshed.set()
        return False

    monkeypatch.setattr(background, "run_next_batch", run_next_batch)
    monkeypatch.setattr(background, "refresh_next_snapshot", refresh_next_snapshot)
    monkeypatch.setattr(background, "REASSESSMENT_POLL_SECONDS", 0.001)
    monkeypatch.setattr(background, "MONITORING_POLL_SECONDS", 0.005)
    runner = background.BackgroundRunner(None)
    runner.start()
    try:
        assert is_refreshed.wait(30)
    finally:
        runner.stop()
    # A refresh may have begun before the first batch ended.
    assert len([count for count in counts_at_refresh if 0 < count < 99]) <= 1
