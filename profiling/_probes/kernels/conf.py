"""Parses the two files that control the kernel probes, in the formats of OneAgent's NVBit module.

The start-up file has `key = value` lines and is read once. The runtime file has
`<pid>:<id>[,<id>...]` lines, which choose each process's metrics, and is read again and again.
"""

import contextlib
import difflib
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from stardial.profiling._base import environment
from stardial.profiling._probes.kernels.figures import METRICS

_MAX_BYTES = 1 << 20
_COMMENT = re.compile(r"\s#.*")
_QUOTED = re.compile(r"""(["'])(.*?)\1(?:\s+#.*)?""")
_REQUEST_LINE = re.compile(r"\s*([0-9]{1,10})\s*:\s*((?:[0-3]\s*(?:,\s*|$))*)")


@attrs.frozen
class Conf:
    """The settings in the start-up file."""

    logfile: Path | None = None
    runtime_config_path: Path | None = None
    measurements_output_dir: Path | None = None
    runtime_config_polling_interval: float = 10
    verbose: bool = False
    console_log_enabled: bool = False
    count_warp_level: bool = True
    exclude_pred_off: bool = False
    mangled_names: bool = True


def from_environment() -> Conf | None:
    path = environment.path("CONF_FILE")
    return None if path is None else read(path)


def read(path: Path) -> Conf:
    """Parse the start-up file. Raises a `ValueError` that names the file and the line."""
    defaults, values, first_at = attrs.asdict(Conf()), dict[str, Any](), dict[str, int]()
    try:
        lines = list(_lines(path))
    except OSError as error:
        raise ValueError(f"{path}: the start-up file cannot be read ({error.strerror})") from error
    for number, line in lines:
        key, equals, text = line.partition("=")
        try:
            if not equals or _COMMENT.search(key):
                raise ValueError(f"expected 'key = value', not {line[:80]!r}")
            if (key := key.strip().lower()) not in defaults:
                (nearest,) = difflib.get_close_matches(key[:80], defaults, 1, 0)
                raise ValueError(f"there is no key {key[:80]!r}; the nearest is {nearest}")
            value = _PARSERS[type(defaults[key])](key, _unquoted(text))
            if values.setdefault(key, value) != value:
                raise ValueError(f"{key} has another value on line {first_at[key]}")
            first_at.setdefault(key, number)
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    return Conf(**values)


def requested_metrics(path: Path, pid: int, bad_line: Callable[[str], None]) -> frozenset[str]:
    """Return the metrics that the runtime file requests for `pid`. Problems go to `bad_line`."""
    wanted = set()
    try:
        if path.exists() and not path.is_file():  # reading a pipe could block for ever
            raise ValueError(f"{path}: the runtime file is not a regular file")
        for number, line in _lines(path):
            if (request := _REQUEST_LINE.fullmatch(_COMMENT.sub("", line))) is None:
                bad_line(f"{path}:{number}: expected <pid>:<id>[,<id>...], with ids from 0 to 3")
            elif int(request[1]) == pid:
                wanted |= {METRICS[int(digit)] for digit in re.findall("[0-3]", request[2])}
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        bad_line(str(error))
    return frozenset(wanted)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of a file, without blank lines and comment lines."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{path}: the file is over 1 MiB")
    if b"\0" in data:
        raise ValueError(f"{path}: the file is not UTF-8 text; save it as that")
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape")
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            yield number, line


def _unquoted(text: str) -> str:
    """Strip a value's quotes and comment. A `#` inside quotes or inside a word is kept."""
    if quoted := _QUOTED.fullmatch(text.strip()):
        return quoted[2]
    if text.lstrip().startswith(("'", '"')):
        raise ValueError(f"expected the value to end with its quote, not {text.strip()[:80]!r}")
    return _COMMENT.sub("", text).strip()


def _path(key: str, text: str) -> Path | None:
    return environment.as_path(text).absolute() if text else None


def _seconds(key: str, text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"{key} must be a positive number of seconds, not {text[:80]!r}")


def _switch(key: str, text: str) -> bool:
    if (value := environment.as_switch(text)) is None:
        raise ValueError(f"{key} must be true or false, not {text[:80]!r}")
    return value


# A key's parser is chosen by the type of its default value.
_PARSERS: dict[type, Callable[[str, str], Any]] = {type(None): _path, int: _seconds, bool: _switch}
