"""The settings that the `serve` command passes to each worker."""

from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from shortlist.errors import ShortlistError
from shortlist.experiments.design import Experiment
from shortlist.recommender.scenarios import CALLER_LIST, FOR_YOU
from shortlist.settings import Settings

SETTINGS_VARIABLE = "SHORTLIST_WORKER_SETTINGS"
API_KEY_VARIABLE, ADMIN_KEY_VARIABLE = "SHORTLIST_API_KEY", "SHORTLIST_ADMIN_KEY"
MIN_KEY_LENGTH = 16
# A slot names one model of a release. An arm with its own model uses its `serves` as the slot.
MAIN_SLOT = "model"


class ServerSettings(Settings):
    """The options of the `serve` command, under the same names, and the API and admin keys."""

    model: Path
    state: Path
    catalog: Path | None = None
    plugins: tuple[Path, ...] = ()
    experiment_file: Path | None = None
    experiment: Experiment | None = None  # the contents of `experiment_file` at startup
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65_535)
    workers: int = Field(1, ge=1, le=256)
    max_pending: int = Field(256, ge=1)
    no_auth: bool = False
    api_key: str | None = Field(None, repr=False)  # None: generate a key, unless `no_auth`
    admin_key: str | None = Field(None, repr=False)
    parent_pid: int | None = None  # a process that workers must not outlive

    @property
    def arm_scenarios(self) -> dict[str | None, tuple[str, str]]:
        """The slot and scenario of each arm. The key None is for requests outside an experiment."""
        scenarios: dict[str | None, tuple[str, str]] = {None: (MAIN_SLOT, FOR_YOU)}
        for name, arm in self.experiment.arms.items() if self.experiment else ():
            scenario = CALLER_LIST if arm.serves == "caller" else FOR_YOU
            slot = arm.serves if arm.model_directory else MAIN_SLOT
            scenarios[name] = slot, arm.serves if arm.source else scenario
        return scenarios

    @property
    def model_directories(self) -> dict[str, Path]:
        """The source directory of each served model, by slot."""
        base_directory = self.experiment_file.parent if self.experiment_file else Path()
        arms = self.experiment.arms.values() if self.experiment else ()
        return {MAIN_SLOT: self.model} | {
            arm.serves: base_directory / arm.model_directory for arm in arms if arm.model_directory
        }

    @model_validator(mode="after")
    def _check_authentication(self) -> Self:
        for name, key in (API_KEY_VARIABLE, self.api_key), (ADMIN_KEY_VARIABLE, self.admin_key):
            if key is not None and (len(key) < MIN_KEY_LENGTH or not key.isascii()):
                raise ShortlistError(f"{name} must have {MIN_KEY_LENGTH} or more ASCII characters")
        if self.api_key and self.api_key == self.admin_key:
            raise ShortlistError(f"{ADMIN_KEY_VARIABLE} must differ from {API_KEY_VARIABLE}")
        if self.no_auth and not is_loopback(self.host):
            raise ShortlistError(
                f"--no-auth needs a loopback --host, and other machines could reach {self.host!r}"
            )
        if self.no_auth and self.api_key:
            raise ShortlistError(f"--no-auth conflicts with {API_KEY_VARIABLE}: remove one of them")
        return self


@lru_cache(16)
def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an IP address, is reachable only from this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
