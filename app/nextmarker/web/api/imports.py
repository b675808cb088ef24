"""The route that imports existing patients in batches."""

from fastapi import Response

from nextmarker.service.admin import patient_import
from nextmarker.service.core.principal import ADMIN_ROLES
from nextmarker.service.records.import_schemas import ImportBatch, ImportResults
from nextmarker.web.api.routing import AuthenticatedRequest, build_json_response, create_authenticated_router

router = create_authenticated_router(ADMIN_ROLES, "Patients")
ROUTERS = (router,)


@router.post("/v1/imports", name="import_patients", response_model=ImportResults)
def import_patients(request: AuthenticatedRequest, batch: ImportBatch) -> Response:
    """Add up to 100 patients' records, each in one transaction. Nothing that a record held is replaced."""
    return build_json_response(patient_import.import_patients(request.context, request.principal, batch))
