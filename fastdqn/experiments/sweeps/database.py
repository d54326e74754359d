"""Opens a study's Optuna storage. A URL may hold a password, so it is never shown or saved."""

import contextlib
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
from optuna.storages.journal import JournalFileBackend

from fastdqn.errors import ConfigError, FastDQNError

_JOURNAL_START = b'{"op_code"'
_DATABASE_ERRORS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)


class Storage:
    """A journal file or a database, checked at once without writing."""

    def __init__(self, location: str) -> None:
        self._location, self._url = location, None
        if re.match(r"\w[\w+]+:", location):
            try:
                self._url = sqlalchemy.make_url(location)
                self._url.get_dialect().import_dbapi()
            except ImportError as error:
                raise ConfigError(f"that database needs its driver, {error.name}") from None
            except (ValueError, sqlalchemy.exc.ArgumentError):
                raise ConfigError(
                    "--storage must be a file, or a URL like postgresql+psycopg://user@host/name"
                ) from None
            if "@" in f"{self._url.host}{self._url.database}" and self._url.password:
                raise ConfigError("write an @ in the password of --storage as %40")
        elif Path(location).exists():
            with Path(location).open("rb") as file:
                if file.read(len(_JOURNAL_START)) not in (b"", _JOURNAL_START):
                    raise ConfigError(
                        f"{location} is not an Optuna journal; choose another --storage"
                    )

    def __str__(self) -> str:
        if self._url is None:
            return self._location
        return f"{self._url.get_backend_name()} database {self._url.database}"

    def open(self) -> optuna.storages.BaseStorage:
        """The storage itself, created if need be."""
        if self._url is not None:
            return optuna.storages.RDBStorage(self._location, {"pool_pre_ping": True})
        Path(self._location).parent.mkdir(parents=True, exist_ok=True)
        # Optuna's own lock would outlive a killed process.
        lock: Any = filelock.FileLock(f"{self._location}.lock")
        return optuna.storages.JournalStorage(JournalFileBackend(self._location, lock))

    def check_reachable(self) -> None:
        """Refuse a database server that cannot be connected to."""
        if self._url is not None and self._url.get_backend_name() != "sqlite":
            with self.reported(ConfigError):
                sqlalchemy.create_engine(self._url, poolclass=sqlalchemy.NullPool).connect().close()

    @contextlib.contextmanager
    def reported(self, error_type: type[FastDQNError] = FastDQNError) -> Iterator[None]:
        """Raise database errors in the block as `error_type`, in one line with no password."""
        try:
            yield
        except _DATABASE_ERRORS as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            for secret in self._secrets():
                cause = cause.replace(secret, "***")
            raise error_type(f"cannot use the {self}: {cause}") from None

    def _secrets(self) -> list[str]:
        if self._url is None:
            return []
        given = [self._url.password, *self._url.normalized_query.get("password", ())]
        return [form for text in given if text for form in (text, urllib.parse.quote(text, ""))]
