"""Stardial inside other tools. Each module needs the extra of its name, and is imported by itself.

- `stardial.integrations.dask`: a Dask scheduler, and a plugin for a distributed cluster.
- `stardial.integrations.prometheus`: a collector.
"""

__all__: list[str] = []
