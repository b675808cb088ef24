"""Fits the summary on one sheet of A4 or Letter paper, from an estimate of its height in lines of text."""

import math
from typing import NamedTuple

from nextmarker.web.pages.presenters.assessment import AssessmentViewModel

# The space that remains beside the parts that every summary has.
FREE_LINE_COUNT = 20
CHART_ROW_LINE_COUNT = 8
RISK_CHART_LINE_COUNT = 10
CHARTS_PER_ROW = 2
MAX_CHART_ROWS = 2
MAX_LIST_LENGTH = 2
LINES_PER_SCALE_STEP = 5


class SummaryLayout(NamedTuple):
    """Trajectory charts are omitted first. Then each `scale_step`, up to 3, reduces the size by 8%."""

    chart_count: int
    scale_step: int


def compute_summary_layout(view: AssessmentViewModel | None) -> SummaryLayout:
    if view is None:
        return SummaryLayout(0, 0)
    overview = view.overview
    lists = view.flag_messages, view.answer["left_out"], overview.contradictions
    states = [test for test in overview.tests.values() if test.state in ("ordered", "declined")]
    paragraphs = (
        view.wait_reason,
        view.review_date,
        view.schedule_ended or view.origin,
        view.cost_favoured_class,
        overview.current_feedback,
        overview.patient.excluded,
        *view.answer.get("notices", ()),
    )
    line_count = (
        sum(2 + 2 * min(len(entries), MAX_LIST_LENGTH) for entries in lists if entries)
        + sum(3 if test.reason else 1 for test in states)
        + sum(2 for paragraph in paragraphs if paragraph)
        + len({entry.kind for entry in overview.tabular_answers})
        + (RISK_CHART_LINE_COUNT if view.risk_chart else 0)
    )
    spare_line_count = FREE_LINE_COUNT - line_count
    row_count = min(max(spare_line_count // CHART_ROW_LINE_COUNT, 0), MAX_CHART_ROWS)
    scale_step = min(max(math.ceil(-spare_line_count / LINES_PER_SCALE_STEP), 0), 3)
    return SummaryLayout(CHARTS_PER_ROW * row_count, scale_step)
