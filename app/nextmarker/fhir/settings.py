"""The `[ehr]` table of the config file: which EHRs may call, and what their codes mean."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from nextmarker.clinical.common.markers import Code
from nextmarker.clinical.common.values import FrozenModel, MarkerName, Number, ShortText
from nextmarker.oauth.settings import BackendRegistration, BaseUrl, CaFile, ClientRegistration, SecureUrl

LOINC = "http://loinc.org"
# For markers without a standard code. A URN, since the project has no URL for publishing a code system.
MARKER_SYSTEM = "urn:nextmarker:marker"


def _validate_origin(url: str) -> str:
    if urlsplit(url).path:
        raise ValueError("must be an origin such as https://ehr.example.org, with no path")
    return url


def read_keys(path: Path) -> list[Any]:
    try:
        first_key, *other_keys = json.loads(path.read_bytes())["keys"]
    except OSError, ValueError, KeyError, TypeError:
        raise ValueError('must be a readable JWK Set with a key, of the form {"keys": [...]}') from None
    return [first_key, *other_keys]


def _validate_key_file(path: Path) -> Path:
    read_keys(path)
    return path


class MarkerMapping(FrozenModel):
    codes: Annotated[tuple[Code, ...], Field(min_length=1)]
    """An Observation, or a component of one, with any of these codes is a result of this marker."""
    panels: tuple[Code, ...] = ()
    """Codes of Observations that hold the result as a component, so that searches ask for them too."""
    order: tuple[Code, ...] = ()
    """Codes of a ServiceRequest for the test; the first is proposed. `codes` by default."""
    unit: ShortText | None = None
    """The unit of results that come with none. Without it, a concentration with no unit is left out."""
    assay: ShortText | None = None
    """The laboratory's assay. Where the model declares one, this must confirm it."""

    @property
    def order_codes(self) -> tuple[Code, ...]:
        return self.order + self.codes


class CovariateMapping(FrozenModel):
    """With neither `codes` nor `extension`, the covariate is the Patient's sex."""

    codes: tuple[Code, ...] = ()
    """An Observation, or a component of one, with any of these codes holds the value."""
    panels: tuple[Code, ...] = ()
    """Codes of Observations that hold the value as a component, so that searches ask for them too."""
    extension: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """The URL of an extension of Patient that holds the value."""
    values: dict[ShortText, Number | ShortText] = Field(default_factory=dict)
    """From the EHR's codes or texts to the model's values. If it is set, any other value is left out."""

    @model_validator(mode="after")
    def _validate_origin(self) -> Self:
        if self.codes and self.extension:
            raise ValueError("set either codes or extension, not both")
        if not (self.codes or self.extension) and not self.values.keys() <= {"female", "male"}:
            raise ValueError("without codes or extension, the keys of values must be female and male")
        return self


class EhrSource(FrozenModel):
    """One EHR. Its name in the config is the source of its patients."""

    issuer: ShortText | None = None
    """The `iss` of its signed tokens. Without one it calls with a clinician's key of this source."""
    tenant: ShortText | None = None
    """The `tenant` of its tokens, where several organisations share an issuer."""
    jwks_url: SecureUrl | None = None
    """Where it publishes its public keys, and the only `jku` that its tokens may name."""
    jwks_file: Annotated[Path, AfterValidator(_validate_key_file)] | None = None
    """Its public keys as a JWK Set, read instead of `jwks_url`."""
    fhir_servers: tuple[BaseUrl, ...] = ()
    """The FHIR base URLs that may be called for data that was not prefetched, and that may launch."""
    origins: tuple[Annotated[BaseUrl, AfterValidator(_validate_origin)], ...] = ()
    """Origins from which its clients call out of a browser."""
    orders: bool = True
    """Ask it for the patient's open ServiceRequests, so that no test is proposed twice."""
    markers: dict[MarkerName, MarkerMapping] = Field(default_factory=dict)
    """Replace the site's mapping of these markers, where this EHR has other codes or another laboratory."""
    covariates: dict[MarkerName, CovariateMapping] = Field(default_factory=dict)
    """Replace the site's mapping of these covariates."""
    identifier_systems: tuple[ShortText, ...] = ()
    """The systems in `Patient.identifier` whose values are the ids that REST and the pages use."""
    smart: ClientRegistration | None = None
    backend: BackendRegistration | None = None
    """For `nextmarker sync-ehr`."""

    @model_validator(mode="after")
    def _validate_completeness(self) -> Self:
        if (self.issuer is None) != (self.jwks_url is None and self.jwks_file is None):
            raise ValueError("issuer and its keys (jwks_url or jwks_file) go together")
        if (self.smart or self.backend) and not self.fhir_servers:
            raise ValueError("smart and backend need fhir_servers")
        return self


DEFAULT_SOURCE = EhrSource()


class EhrSettings(FrozenModel):
    model: ShortText | None = None
    """The prognosis model for patients who are new to nextmarker. Without one no service is offered."""
    markers: dict[MarkerName, MarkerMapping] = Field(default_factory=dict)
    covariates: dict[MarkerName, CovariateMapping] = Field(default_factory=dict)
    confirmation_codes: tuple[Code, ...] = ()
    """Codes in `Encounter.type` of the visits at which the site would have diagnosed any dementia."""
    mci_codes: tuple[Code, ...] = ()
    """Further codes that mean mild cognitive impairment."""
    dementia_codes: tuple[Code, ...] = ()
    """Further codes that mean dementia."""
    code_systems: dict[ShortText, Literal["icd-10", "icd-9", "snomed-ct", "local"]] = Field(
        default_factory=dict
    )
    """The terminology behind each of the site's own `Coding.system` URIs for diagnoses."""
    ca_file: CaFile | None = None
    """PEM certificates of private certificate authorities, trusted in addition to the public ones."""
    sources: dict[ShortText, EhrSource] = Field(default_factory=dict)
    fetch_seconds: Annotated[float, Field(gt=0, le=60)] = 3.0
    """The timeout for all requests to the EHR during one call."""
    quiet_days: Annotated[int, Field(ge=0, le=3650)] = 30
    """The number of days for which an overridden or accepted card is suppressed."""

    @model_validator(mode="after")
    def _validate_uniqueness(self) -> Self:
        codes = [
            (source, *code)
            for source in (None, *self.sources)
            for mapping in self.get_marker_mappings(source).values()
            for code in {(code.system, code.code) for code in mapping.codes}
        ]
        issuers = [(ehr.issuer, ehr.tenant) for ehr in self.sources.values() if ehr.issuer]
        servers = [url for ehr in self.sources.values() for url in set(ehr.fhir_servers)]
        for values, message in (
            (codes, "a code may stand for one marker only"),
            (issuers, "an issuer and tenant may belong to one source only"),
            (servers, "a FHIR server may belong to one source only"),
        ):
            if len(set(values)) < len(values):
                raise ValueError(message)
        return self

    @property
    def origins(self) -> list[str]:
        return [origin for ehr in self.sources.values() for origin in ehr.origins]

    def get_source(self, name: str) -> EhrSource:
        """The defaults, for a source that calls with a key and is not in the config."""
        return self.sources.get(name, DEFAULT_SOURCE)

    def get_marker_mappings(self, source: str | None) -> dict[str, MarkerMapping]:
        return self.markers | (self.sources[source].markers if source in self.sources else {})

    def get_covariate_mappings(self, source: str | None) -> dict[str, CovariateMapping]:
        return self.covariates | (self.sources[source].covariates if source in self.sources else {})

    def apply_demo_defaults(self) -> Self:
        model = self.model or DEMO_MODEL
        markers = DEMO_JOINT_MARKERS if model == DEMO_MODEL else DEMO_MARKERS
        return self.model_copy(update={"model": model, "markers": self.markers or markers})


DEMO_MODEL = "demo-joint"
# The markers that every bundled prognosis model has.
DEMO_MARKERS = {
    "mmse": MarkerMapping(codes=(Code(system=LOINC, code="72106-8"),)),
    "ravlt": MarkerMapping(codes=(Code(system=MARKER_SYSTEM, code="ravlt"),)),
    "spare_ad": MarkerMapping(
        codes=(Code(system=MARKER_SYSTEM, code="spare_ad"),),
        order=(Code(system=LOINC, code="24590-2", display="MR Brain"),),
    ),
    "abeta42": MarkerMapping(codes=(Code(system=LOINC, code="33203-1"),), assay="Elecsys"),
}
DEMO_JOINT_MARKERS = DEMO_MARKERS | {"ptau217": MarkerMapping(codes=(Code(system=LOINC, code="104663-0"),))}
