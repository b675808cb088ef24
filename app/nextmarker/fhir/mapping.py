"""A site's codes, units and assays, joined to the markers of one model."""

from collections.abc import Iterable

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.clinical.common.markers import Code, Marker
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker.fhir.elements import build_code_keys
from nextmarker.fhir.settings import CovariateMapping, EhrSettings

SEX_MAPPING = CovariateMapping()


def check_names(settings: EhrSettings, model: PrognosisModel) -> None:
    """Reject unknown marker and covariate names, whose values would be dropped silently."""
    marker_names = [marker.name for marker in model.markers]
    covariate_names = [covariate.name for covariate in model.covariates]
    for source in settings.sources or [None]:
        if not settings.get_marker_mappings(source):
            raise InputError(
                f"The config's [ehr] maps no marker. Add [ehr.markers.NAME] for: {', '.join(marker_names)}."
            )
        for name in settings.get_marker_mappings(source).keys() - marker_names:
            raise InputError(
                f"The config's [ehr] maps {name}, but {settings.model} has: {', '.join(marker_names)}."
            )
        for name in (
            settings.get_covariate_mappings(source).keys() - covariate_names if covariate_names else ()
        ):
            raise InputError(
                f"The config's [ehr] maps the covariate {name}, but {settings.model} has: "
                f"{', '.join(covariate_names)}."
            )


class SiteMapping:
    def __init__(
        self,
        settings: EhrSettings,
        source: str | None,
        markers: Iterable[Marker],
        covariates: Iterable[Covariate] | None = (),
    ) -> None:
        """A model without `covariates` gets all that are mapped, for a later refit. None means no model."""
        self.covariates = {covariate.name: covariate for covariate in covariates or ()}
        mappings = {"sex": SEX_MAPPING} | settings.get_covariate_mappings(source)
        self.covariate_mappings = {
            name: mapping
            for name, mapping in mappings.items()
            if covariates is not None and (name in self.covariates or not self.covariates)
        }
        self.confirmation_codes = build_code_keys(settings.confirmation_codes)
        self.markers = {marker.name: marker for marker in markers}
        self.marker_mappings = {
            name: mapping
            for name, mapping in settings.get_marker_mappings(source).items()
            if name in self.markers
        }
        # A model fitted without a study file has no units, so the site's unit is assumed to be the cohort's.
        self.markers_in_site_units = {
            name: self.markers[name].model_copy(update={"unit": self.markers[name].unit or mapping.unit})
            for name, mapping in self.marker_mappings.items()
        }
        self.marker_by_code = {
            key: name
            for name, mapping in self.marker_mappings.items()
            for key in build_code_keys(mapping.codes)
        }
        self.mci_codes = build_code_keys(settings.mci_codes)
        self.dementia_codes = build_code_keys(settings.dementia_codes)
        self.code_systems = settings.code_systems

    def get_unavailable_reason(self, marker: Marker) -> str | None:
        """Return why the EHR cannot supply results of `marker`, or None if it can."""
        if marker.name not in self.marker_mappings:
            return "The config maps no code to this marker."
        assay = self.marker_mappings[marker.name].assay
        if marker.assay is not None and (assay or "").strip().casefold() != marker.assay.casefold():
            return f"The model knows the {marker.assay} assay only, and the config does not confirm it."
        return None

    @property
    def available_markers(self) -> list[str]:
        return [name for name, marker in self.markers.items() if not self.get_unavailable_reason(marker)]

    def get_order_code(self, marker: str) -> Code:
        return self.marker_mappings[marker].order_codes[0]
