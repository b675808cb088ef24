import datetime as dt
from contextlib import closing

import pytest

from nextmarker.db.migrate import migrate_database
from nextmarker.service.assessments.from_record import assess_patient_record
from nextmarker.service.assessments.worklist import read_worklist
from nextmarker.service.core.context import AppContext
from nextmarker.settings import Settings
from nextmarker.web import demo
from nextmarker.web.pages.presenters.assessment import build_view_model
from nextmarker.web.pages.routes.start import WORKLIST_DAYS_AHEAD

STAGES = [
    "Next: Plasma p-tau217, now",
    "is unlikely",
    "is likely",
    "Next: RAVLT immediate recall, now",
    "Waiting for MRI",
    "Next: MMSE, ",
    "Next: MMSE, now",
]


@pytest.mark.parametrize("start_date", [dt.date(2027, 1, 5), dt.date(2028, 2, 29), dt.date(2028, 9, 30)])
def test_the_demos_patients_keep_their_advice_for_four_weeks(tmp_path, monkeypatch, start_date):
    monkeypatch.chdir(tmp_path)
    with closing(AppContext(Settings(demo=True))) as context:
        migrate_database(context.database)
        clinician = demo.ensure_demo_clinician(context)

        def get_headlines(day):
            monkeypatch.setattr(AppContext, "get_today", lambda _: day)
            demo.create_sign_in_url(context, clinician)
            overviews = (
                assess_patient_record(context, clinician, f"demo-{index + 1}")
                for index in range(len(demo.DEMO_PATIENTS))
            )
            return [build_view_model(context, overview).headline for overview in overviews]

        first = get_headlines(start_date)
        assert [stage for stage, headline in zip(STAGES, first, strict=True) if stage not in headline] == []
        worklist = read_worklist(context, clinician, start_date + dt.timedelta(WORKLIST_DAYS_AHEAD))
        assert {entry.kind for entry in worklist.items if entry.due_date > start_date} == {"test", "review"}
        assert get_headlines(start_date + dt.timedelta(weeks=4)) == first
