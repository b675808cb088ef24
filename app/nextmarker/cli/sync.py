"""The output of `nextmarker sync-ehr`."""

import asyncio
from collections import Counter

import click

from nextmarker.service.core.context import AppContext
from nextmarker.service.ehr import follow_up


def run_synchronization(context: AppContext, source: str, list_patients: bool) -> bool:
    """Return whether every patient succeeded. Patient ids are printed only with `list_patients`."""
    status_counts = Counter(dict.fromkeys(follow_up.STATUSES, 0))
    detail_counts: Counter[str] = Counter()

    def report_result(result: follow_up.PatientResult) -> None:
        status_counts[result.status] += 1
        if result.detail:
            detail_counts[result.detail] += 1
        if list_patients and (result.detail or result.status != follow_up.UNCHANGED):
            click.echo(f"{result.patient_id}: {result.status}. {result.detail}".rstrip())

    asyncio.run(follow_up.SourceSynchronizer(context, source).synchronize_patients(report_result))
    counts = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    click.echo(f"{status_counts.total()} patients: {counts}.")
    for detail, count in detail_counts.most_common():
        click.echo(f"{count} × {detail}", err=True)
    return not status_counts[follow_up.FAILED]
