from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note(f'Install Stardial with its {name} extra: pip install ".[{name}]"')
        raise
