"""The settings, from a TOML file and the environment."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from chestnode.daemon.errors import SettingsError

DEFAULT_FILE = Path("/etc/chestnode/chestnode.toml")


def _ae_title(value: str) -> str:
    value = value.strip()
    if not (1 <= len(value) <= 16 and value.isascii() and value.isprintable() and "\\" not in value):
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return value


def _host(value: str) -> str:
    if not value or value.count(":") == 1 or set(value) & set("/ []"):
        raise ValueError("write a host name or an IP address alone; the port has its own key")
    return value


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
    quiet_seconds: float = Field(5, ge=0, le=3600)


class Web(_Section):
    port: Port = 8112


class Analysis(_Section):
    workers: int = Field(1, ge=1, le=64)
    deadline_seconds: float = Field(600, gt=0)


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


class Settings(BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, env_prefix="CHESTNODE_", env_nested_delimiter="__")

    data_dir: Path = Path("/var/lib/chestnode")
    listener: Listener = Listener()
    web: Web = Web()
    analysis: Analysis = Analysis()
    results: Results = Results()
    priors: Priors = Priors()
    peers: dict[str, Peer] = {}

    @property
    def destinations(self) -> dict[str, Peer]:
        return {name: peer for name, peer in self.peers.items() if peer.results}

    @property
    def archives(self) -> dict[str, Peer]:
        return {name: peer for name, peer in self.peers.items() if peer.priors}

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


def load_settings(path: Path | None) -> Settings:
    """Without a path, DEFAULT_FILE if it exists. A relative `data_dir` in a file starts at the file's folder."""
    path = path or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    values = _read(path) if path else {}
    if path and isinstance(values.get("data_dir"), str):
        values["data_dir"] = path.absolute().parent / Path(values["data_dir"]).expanduser()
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


def _keys(model: type[BaseModel], prefix: str, peer_name: str) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        if Peer in get_args(field.annotation):
            keys += _keys(Peer, f"{name}.{peer_name}.", peer_name)
        elif isinstance(field.default, BaseModel):
            keys += _keys(type(field.default), f"{name}.", peer_name)
    return keys


def _explained(error: ErrorDetails) -> str:
    location = [str(part) for part in error["loc"]]
    key = ".".join(location)
    if error["type"] == "extra_forbidden":
        return f"{key} is not a setting. {_suggestion(location)}"
    if location[0] == "peers" and error["type"] in ("model_type", "dict_type"):
        return f"{key}: each peer is a table with a name of your choice, such as [peers.pacs]."
    if error["type"] == "model_type":
        return f"{key} is a table: write [{key}], with its keys below it."
    return f"{key} = {error['input']!r}: {error['msg'].removeprefix('Value error, ')}."


def _suggestion(location: list[str]) -> str:
    *table, name = location
    keys = _keys(Settings, "", table[1] if len(table) > 1 else "NAME")
    beside = {key.rpartition(".")[2]: key for key in keys if key.split(".")[:-1] == table}
    guesses = [beside[guess] for guess in difflib.get_close_matches(name.lower(), beside, 1)]
    if misplaced := [key for key in keys if key.rpartition(".")[2] == name]:
        return f"It is under the wrong [table]: did you mean {' or '.join(misplaced)}?"
    return f"Did you mean {guesses[0]}?" if guesses else f"The keys here are {', '.join(beside)}."
