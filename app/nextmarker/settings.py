"""A site's settings. Precedence: options, then NEXTMARKER_ variables, then the TOML config."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, cast
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    IPvAnyNetwork,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from nextmarker.artifacts import parse_reference
from nextmarker.clinical.common.values import FrozenModel, ShortText
from nextmarker.clinical.prognosis.request import SitePolicy
from nextmarker.errors import InputError
from nextmarker.fhir.settings import EhrSettings
from nextmarker.oauth.settings import OidcSettings
from nextmarker_store.store import NAME as MODEL_NAME

Origin = Annotated[str, StringConstraints(pattern=r"^https?://[^/\s*]+$")]
BaseUrl = Annotated[
    str, StringConstraints(pattern=r"^https?://[^/\s?#]+/?$"), AfterValidator(lambda url: url.rstrip("/"))
]


class SilentSettings(FrozenModel):
    """The models and sources whose assessments are logged, but not shown."""

    models: frozenset[Annotated[str, StringConstraints(pattern=f"^{MODEL_NAME.pattern}$")]] = frozenset()
    sources: frozenset[ShortText] = frozenset()

    def covers(self, source: str, reference: str) -> bool:
        return source in self.sources or parse_reference(reference).name in self.models


class ConfigFileSource(TomlConfigSettingsSource):
    def _read_files(self, files: Any, deep_merge: bool = False) -> dict[str, Any]:
        """The base class rejects a byte order mark, and silently skips a pipe or a missing file."""
        return tomllib.loads(files.read_text(encoding="utf-8-sig")) if files else {}


class Settings(BaseSettings):
    """docs/reference/configuration.md describes each setting."""

    model_config = SettingsConfigDict(
        env_prefix="NEXTMARKER_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    demo: bool = False
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1, le=256)
    store: Path = Path("model_store/models")
    database: str | None = Field(None, repr=False)
    time_zone: ZoneInfo | None = None
    public_url: BaseUrl | None = None
    trusted_proxies: tuple[IPvAnyNetwork, ...] = ()
    cors_origins: tuple[Origin, ...] = ()
    requests_per_second: float = Field(10_000, gt=0)
    max_body_bytes: int = Field(2**20, gt=0)
    max_bundle_bytes: int = Field(2**24, gt=0)
    session_idle_minutes: float = Field(15, gt=0, le=720)
    log_level: Literal["info", "warning", "error"] = "info"
    models: dict[str, SitePolicy] = Field(default_factory=dict)
    silent: SilentSettings = SilentSettings()
    ehr: EhrSettings = Field(default_factory=EhrSettings)
    oidc: OidcSettings | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        config = cast(InitSettingsSource, init_settings).init_kwargs.pop("config", None)
        return init_settings, env_settings, ConfigFileSource(settings_cls, config)

    @field_validator("ehr")
    @classmethod
    def _apply_demo_defaults(cls, ehr: EhrSettings, info: ValidationInfo) -> EhrSettings:
        return ehr.apply_demo_defaults() if info.data.get("demo") else ehr

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///nextmarker{'-demo' if self.demo else ''}.db"

    @property
    def base_url(self) -> str:
        """The service's external URL, without a trailing slash."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return self.public_url or f"http://{f'[{host}]' if ':' in host else host}:{self.port}"


def load_settings(config: Path | None = None, **options: Any) -> Settings:
    """`config` is the path of a TOML file. Options that are None are ignored."""
    arguments: dict[str, Any] = {
        name: value for name, value in (options | {"config": config}).items() if value is not None
    }
    try:
        return Settings(**arguments)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{config} is not TOML in UTF-8: {error}.") from error
    except SettingsError as error:
        raise InputError(
            f"A NEXTMARKER_ variable that holds a list or table must be JSON: {error}."
        ) from None
    except ValidationError as error:
        field_errors = "".join(
            f"\n  {'.'.join(map(str, field_error['loc']))}: {field_error['msg']}"
            for field_error in error.errors()
        )
        sources = f"{config}, the" if config else "the"
        raise InputError(f"Check {sources} options and the NEXTMARKER_ variables:{field_errors}") from None
