"""The settings, from a TOML file and the environment."""

import difflib
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from chestnode.daemon.errors import SettingsError

DEFAULT_FILE = Path("/etc/chestnode/chestnode.toml")
RELOADED = ("peers", "routes")


def _ae_title(value: str) -> str:
    value = value.strip()
    if not (1 <= len(value) <= 16 and value.isascii() and value.isprintable() and "\\" not in value):
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return value


def _host(value: str) -> str:
    if not value or value.count(":") == 1 or set(value) & set("/ []"):
        raise ValueError("write a host name or an IP address alone; the port has its own key")
    return value


def _scheduler(value: str) -> str:
    if value and not re.fullmatch(r"tls://.+:\d+", value):
        raise ValueError("write tls://HOST:PORT; images never go to a cluster unencrypted")
    return value


_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[tuple[str, ...], _ONE_OR_MANY]
AeTitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
SrClass = Literal["comprehensive", "comprehensive_3d", "enhanced"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Listener(_Section):
    ae_title: AeTitle = "CHESTNODE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls_port: int = Field(0, ge=0, le=65535)
    quiet_seconds: float = Field(5, ge=0, le=3600)
    max_associations: int = Field(32, ge=1, le=500)
    idle_seconds: float = Field(60, gt=0, le=3600)
    max_object_mb: float = Field(4000, gt=0)


class Tls(_Section):
    certificate: Path = Path("/etc/chestnode/tls/certificate.pem")
    key: Path = Path("/etc/chestnode/tls/key.pem")
    trusted: Path = Path("/etc/chestnode/tls/trusted.pem")


class ClusterTls(Tls):
    certificate: Path = Path("/etc/chestnode/cluster/certificate.pem")
    key: Path = Path("/etc/chestnode/cluster/key.pem")
    trusted: Path = Path("/etc/chestnode/cluster/trusted.pem")


class Storage(_Section):
    least_free_gb: float = Field(1, ge=0)
    image_days: float = Field(30, gt=0)
    result_days: float = Field(30, gt=0)
    history_days: float = Field(730, gt=0)
    commitment_seconds: float = Field(60, ge=0)

    @model_validator(mode="after")
    def _history_lasts_longest(self) -> Self:
        if self.history_days < max(self.image_days, self.result_days):
            raise ValueError("history_days removes everything, so it cannot be less than image_days or result_days")
        return self


class Web(_Section):
    port: Port = 8112
    login: bool = True
    ward_days: float = Field(7, gt=0, le=365)


class Analysis(_Section):
    workers: int = Field(1, ge=1, le=64)
    deadline_seconds: float = Field(600, gt=0)
    drain_seconds: float = Field(30, ge=0, le=600)
    scheduler: Annotated[str, AfterValidator(_scheduler)] = ""


class Results(_Section):
    series_number: int = Field(9000, ge=1, le=1_000_000)
    forecast: bool = False
    empty_frames: bool = False


class Priors(_Section):
    look_back_days: int = Field(365, ge=0, le=36_500)
    count: int = Field(5, ge=1, le=30)
    wait_seconds: float = Field(10, ge=0, le=600)
    ct_count: int = Field(2, ge=1, le=6)
    ct_wait_seconds: float = Field(60, ge=0, le=3600)


class Peer(_Section):
    ae_title: AeTitle = "ORTHANC"
    host: Host = "127.0.0.1"
    port: Port = 4242
    results: bool = False
    send_captures: bool = True
    send_sr: bool = True
    send_seg: bool = True
    sr_classes: tuple[SrClass, ...] = Field(get_args(SrClass), min_length=1)
    priors: bool = False
    c_get: bool = True
    commitment: bool = True
    tls: bool = False
    tls_name: str = ""


class Route(_Section):
    calling_ae: Names = ()
    modality: Names = ()
    body_part: Names = ()
    description: Names = ()
    older_than_days: float | None = Field(None, ge=0, le=100_000)
    pipelines: Annotated[tuple[Literal["cxr", "ct"], ...], _ONE_OR_MANY] = ("cxr", "ct")
    destinations: Names | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, env_prefix="CHESTNODE_", env_nested_delimiter="__")

    data_dir: Path = Path("/var/lib/chestnode")
    listener: Listener = Listener()
    web: Web = Web()
    analysis: Analysis = Analysis()
    results: Results = Results()
    priors: Priors = Priors()
    storage: Storage = Storage()
    tls: Tls = Tls()
    cluster_tls: ClusterTls = ClusterTls()
    peers: dict[str, Peer] = {}
    routes: tuple[Route, ...] = ()

    @model_validator(mode="after")
    def _routes_lead_somewhere(self) -> Self:
        for number, route in enumerate(self.routes, 1):
            for name in set(route.destinations or ()) - self.destinations.keys():
                raise ValueError(f"route {number} names {name}, which is no peer with results = true")
        return self

    @property
    def destinations(self) -> dict[str, Peer]:
        return {name: peer for name, peer in self.peers.items() if peer.results}

    @property
    def archives(self) -> dict[str, Peer]:
        return {name: peer for name, peer in self.peers.items() if peer.priors}

    @property
    def committers(self) -> dict[str, Peer]:
        return {name: peer for name, peer in self.destinations.items() if peer.commitment}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


@dataclass
class Live:
    """The settings of a running node. A reload replaces them, so they are looked up for each piece of work."""

    settings: Settings


def load_settings(path: Path | None) -> Settings:
    """Without a path, DEFAULT_FILE if it exists. A relative path in a file starts at the file's folder."""
    path = path or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    values = _read(path) if path else {}
    tables = [table for name in ("tls", "cluster_tls") if isinstance(table := values.get(name), dict)]
    for table, key in [(values, "data_dir"), *((table, key) for table in tables for key in Tls.model_fields)]:
        if path and isinstance(table.get(key), str):
            table[key] = path.absolute().parent / Path(table[key]).expanduser()
    try:
        return Settings(**values)
    except ValidationError as error:
        raise SettingsError("\n".join(f"{path or 'Settings'}: {_explained(e)}" for e in error.errors())) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Write one key = value per line, with text in double quotes, and true or false in lower case."
        raise SettingsError(f"{path}: {error}. {hint}") from None


def _keys(model: type[BaseModel], prefix: str, entry: str) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        if table := next((table for table in get_args(field.annotation) if table in (Peer, Route)), None):
            keys += _keys(table, f"{name}.{entry}.", entry)
        elif isinstance(field.default, BaseModel):
            keys += _keys(type(field.default), f"{name}.", entry)
    return keys


def _explained(error: ErrorDetails) -> str:
    location = [str(part + 1 if isinstance(part, int) else part) for part in error["loc"]]
    key, problem = ".".join(location), error["msg"].removeprefix("Value error, ")
    if error["type"] == "value_error" and isinstance(error["input"], dict):
        return f"{key}: {problem}." if key else f"{problem}."
    if key == "routes":
        return "routes: each route starts with [[routes]], in double brackets."
    if error["type"] == "extra_forbidden":
        return f"{key} is not a setting. {_suggestion(location)}"
    if location[0] == "peers" and error["type"] in ("model_type", "dict_type"):
        return f"{key}: each peer is a table with a name of your choice, such as [peers.pacs]."
    if error["type"] == "model_type":
        return f"{key} is a table: write [{key}], with its keys below it."
    return f"{key} = {error['input']!r}: {problem}."


def _suggestion(location: list[str]) -> str:
    *table, name = location
    keys = _keys(Settings, "", table[1] if len(table) > 1 else "NAME")
    beside = {key.rpartition(".")[2]: key for key in keys if key.split(".")[:-1] == table}
    guesses = [beside[guess] for guess in difflib.get_close_matches(name.lower(), beside, 1)]
    if misplaced := [key for key in keys if key.rpartition(".")[2] == name]:
        return f"It is under the wrong [table]: did you mean {' or '.join(misplaced)}?"
    return f"Did you mean {guesses[0]}?" if guesses else f"The keys here are {', '.join(beside)}."
