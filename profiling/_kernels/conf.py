"""The two files that control the kernel probes, in the formats of OneAgent's NVBit module."""

import contextlib
import difflib
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from stardial.profiling import _environment
from stardial.profiling._kernels.figures import METRICS

_MAX_BYTES = 1 << 20
_ORDER = re.compile(r"\s*([0-9]{1,10})\s*:\s*((?:[0-3]\s*(?:,\s*|$))*)")


@attrs.frozen
class Conf:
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
    path = _environment.text("CONF_FILE")
    return None if path is None else read(Path(path).expanduser())


def read(path: Path) -> Conf:
    """The start-up file. Raises `ValueError`, with the file and the line."""
    defaults, values, first_at = attrs.asdict(Conf()), dict[str, Any](), dict[str, int]()
    try:
        lines = list(_lines(path))
    except OSError as error:
        raise ValueError(f"{path}: the start-up file cannot be read ({error.strerror})") from error
    for number, line in lines:
        key, equals, text = (part.strip() for part in line.partition("="))
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            text = text[1:-1]
        try:
            if not equals:
                raise ValueError(f"expected 'key = value', not {line[:80]!r}")
            if (key := key.lower()) not in defaults:
                (nearest,) = difflib.get_close_matches(key[:80], defaults, 1, 0)
                raise ValueError(f"there is no key {key[:80]!r}; the nearest is {nearest}")
            value = _PARSERS[type(defaults[key])](key, text)
            if values.setdefault(key, value) != value:
                raise ValueError(f"{key} has another value on line {first_at[key]}")
            first_at.setdefault(key, number)
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    return Conf(**values)


def orders(path: Path, pid: int, bad_line: Callable[[str], None]) -> frozenset[str]:
    """The metrics that the runtime file asks of a process."""
    wanted = set()
    try:
        for number, line in _lines(path):
            if (order := _ORDER.fullmatch(line)) is None:
                bad_line(f"{path}:{number}: expected <pid>:<id>[,<id>...], with ids from 0 to 3")
            elif int(order[1]) == pid:
                wanted |= {METRICS[int(digit)] for digit in re.findall("[0-3]", order[2])}
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        bad_line(str(error))
    return frozenset(wanted)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered, without comments and blank ones. A # within a word, as in a path, is no comment."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read(_MAX_BYTES + 1)
    if len(text) > _MAX_BYTES:
        raise ValueError(f"{path}: the file is over 1 MiB")
    if "\0" in text:
        raise ValueError(f"{path}: the file is not UTF-8 text; save it as that")
    for number, line in enumerate(text.split("\n"), 1):
        if line := re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip():
            yield number, line


def _path(key: str, text: str) -> Path | None:
    return Path(os.path.expanduser(text)).absolute() if text else None


def _seconds(key: str, text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"{key} must be a positive number of seconds, not {text[:80]!r}")


def _switch(key: str, text: str) -> bool:
    if (value := _environment.as_switch(text)) is None:
        raise ValueError(f"{key} must be true or false, not {text[:80]!r}")
    return value


_PARSERS: dict[type, Callable[[str, str], Any]] = {type(None): _path, int: _seconds, bool: _switch}
