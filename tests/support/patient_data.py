"""Reading resources as the service does, under the demo's mapping."""

from datetime import UTC

from nextmarker.clinical.common.markers import Marker
from nextmarker.fhir.bundles import unpack_bundle
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.patient_data import read_patient_data
from nextmarker.fhir.settings import EhrSettings
from tests.support.ehr import TODAY, build_bundle

MARKERS = (
    Marker(name="mmse", unit="points", minimum=0, maximum=30),
    Marker(name="spare_ad"),
    Marker(name="abeta42", unit="pg/mL", assay="Elecsys", log=True),
)
DEMO = EhrSettings().apply_demo_defaults()


def parse_patient_data(resources, settings=DEMO, markers=MARKERS, zone=UTC, source=None):
    return read_patient_data(
        unpack_bundle(build_bundle(resources)), SiteMapping(settings, source, markers), TODAY, zone
    )
