"""Calls a function on a module as soon as the program has imported it.

wrapt has such hooks too, but importing it imports asyncio. That would add tens of milliseconds to
the start of every runtime and every recorded process, such as each worker that a pool spawns.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[ModuleType], None]


def call_after_import(hooks: Mapping[str, Hook]) -> None:
    """Call each hook on the module of its name once that is imported, or now if it already is."""
    sys.meta_path.insert(0, _Finder(hooks))
    for name, hook in hooks.items():
        if (module := sys.modules.get(name)) is not None:
            hook(module)


class _Finder:
    def __init__(self, hooks: Mapping[str, Hook]) -> None:
        self._hooks = hooks
        self._searching: set[str] = set()  # Another finder may ask all the others, as this does.

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._hooks or name in self._searching:
            return None
        finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
        self._searching.add(name)
        try:
            specs = (each.find_spec(name, path, target) for each in finders)
            spec = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec.loader, self._hooks[name])
            spec.loader = loader
        return spec


class _Loader:
    """Stands in for a module's loader until the module is executed."""

    def __init__(self, loader: Any, hook: Hook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        if module.__spec__.loader is self:
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)
