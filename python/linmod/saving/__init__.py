"""Models as JSON files that hold no data and run no code. docs/saved-format.md gives the format."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from linmod._native import VERSION
from linmod.design.building import check_env
from linmod.errors import LinmodError, lists_keywords
from linmod.grouped.fit import GroupedFit, as_grouped_fit
from linmod.model.fit import Fit, as_fit
from linmod.model.protocol import Model
from linmod.model.results import Results
from linmod.saving import records, retyping, stacked
from linmod.saving.values import text

__all__ = ["load", "save"]

FORMAT = "linmod model"
FORMAT_VERSION = 2
MAX_BYTES = 2**31
_FITS = b'\n"fits":'


def _checksum(fields: Mapping[bytes, bytes]) -> str:
    """The digest of the object that has these fields, whose names and values are given as `text`."""
    digest = hashlib.sha256()
    for place, name in enumerate(sorted(fields, key=json.loads)):
        digest.update((b"," if place else b"{") + name + b":")
        digest.update(fields[name])
    digest.update(b"}")
    return digest.hexdigest()


def _fields(document: Mapping[str, Any]) -> dict[bytes, bytes]:
    return {text(name).encode(): text(value).encode() for name, value in document.items() if name != "sha256"}


def save(fit: Results, path: str | os.PathLike[str]) -> None:
    """Write a model without its data. Whatever happens, `path` is either as it was or complete."""
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": VERSION,
        **records.write(fit.model),
    }
    fields = _fields(document)
    fields[b'"sha256"'] = text(_checksum(fields)).encode()
    lines = b",\n".join(b"%b:%b" % field for field in fields.items())
    if len(lines) > MAX_BYTES - 8:
        raise LinmodError(f"this model needs {len(lines) / 1e9:.1f} GB as JSON; the limit is 2 GiB")
    _replace(Path(path), b"{\n%b\n}\n" % lines)


def _replace(path: Path, content: bytes) -> None:
    target = path.expanduser().resolve()
    if target.exists() and not target.is_file():
        raise LinmodError(f"cannot save to {str(path)!r}, which is not an ordinary file")
    # Renaming asks only the folder's permission, and the system lets an administrator write to any file.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
    temporary = target.with_name(f".linmod-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()


@lists_keywords
def load(path: str | os.PathLike[str], env: Mapping[str, Any] | None = None) -> Fit | GroupedFit:
    """Read a model that `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path
        The file.
    env : dict, optional
        Any function of your own that the formula's right side calls.

    Returns
    -------
    Fit or GroupedFit
        Of the class that was saved. It reports and predicts as the original did, but has no rows, so no
        residuals or diagnostics.

    Examples
    --------
    >>> from linmod import datasets, lm, load
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> fit.save("economy.json")
    >>> load("economy.json").predict({"wt": [3]}).round(2).tolist()
    [21.25]
    """
    if env is not None:
        check_env(env)
    try:
        model = records.read(_document(Path(path).expanduser()), env or {})
    except LinmodError as error:
        raise LinmodError(f"cannot load {os.fspath(path)!r}: {error}") from None
    return as_fit(model) if isinstance(model, Model) else as_grouped_fit(model)


def _document(path: Path) -> dict[str, Any]:
    """The file's fields, once it has proved whole, unedited and of a version that this release reads."""
    if path.stat().st_size > MAX_BYTES:
        raise LinmodError("it is larger than the 2 GiB that a saved model may be")
    content = path.read_bytes()
    if (document := _of_many_groups(content)) is not None:
        return document
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise LinmodError(
            f"it is truncated, damaged or not a saved model, as it is not JSON ({error})"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LinmodError("it is JSON, but not a model that linmod saved")
    version = document.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise LinmodError(
            f"it is in version {version} of the format, which is newer than the version {FORMAT_VERSION} "
            f"that linmod {VERSION} reads; upgrade linmod"
        )
    try:
        intact = (
            document
            if _is_as_written(content, document) or _is_sealed(document)
            else next(filter(_is_sealed, retyping.readings(content)), None)
        )
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        intact = None
    if intact is None or version not in range(1, FORMAT_VERSION + 1):
        raise LinmodError("it was edited or damaged after it was saved, as its checksum does not match")
    return intact


def _of_many_groups(content: bytes) -> dict[str, Any] | None:
    """The same for such a file, just as this release writes it. The groups' records are left as text."""
    start = content.find(_FITS) + len(_FITS)
    end = content.find(b",\n", start) if start >= len(_FITS) else -1
    if end < 0 or (fits := stacked.Records.of(content[start:end])) is None:
        return None
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        document = json.loads(content[:start] + b"null" + content[end:])
        current = document["format"] == FORMAT and document["version"] == FORMAT_VERSION
        if current and document["fits"] is None and _is_as_written(content, document):
            return {**document, "fits": fits}
    return None


def _is_sealed(document: Mapping[str, Any]) -> bool:
    """Whether the document's checksum is that of its other fields."""
    return document.get("sha256") == _checksum(_fields(document))


def _is_as_written(content: bytes, document: Mapping[str, Any]) -> bool:
    """The same for a file that still has a field on each line, which need not be written out again."""
    lines = content.split(b"\n")
    if len(lines) != len(document) + 3 or lines[0] != b"{" or lines[-2:] != [b"}", b""]:
        return False
    fields = {}
    for name, line in zip(document, lines[1:-2], strict=True):
        if not line.startswith((label := text(name).encode()) + b":"):
            return False
        fields[label] = line[len(label) + 1 : -1]
    return fields.popitem()[0] == b'"sha256"' and document["sha256"] == _checksum(fields)
