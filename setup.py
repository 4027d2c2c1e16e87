"""Compiles the modules on a task's path with mypyc, from the same source that runs without it.

That is skipped for an editable install, on a free-threaded Python, and with STARDIAL_COMPILE=0. If
it fails, as it does without a C compiler, the install goes on; STARDIAL_COMPILE=1 makes it stop.
The same goes for the probes' C code, except that every install on Linux tries to compile that.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_py import build_py

HOT = """
    _api/binding _core/dispatch _core/graph _core/tracing _memory/access _memory/coherence
    _memory/data _memory/device_memory _memory/interfaces/base _memory/interfaces/arrays
    _memory/interfaces/composite _memory/interfaces/device _memory/interfaces/sparse
    _memory/boxes _memory/leases _memory/interfaces/selection _core/dependencies _core/slices
    _api/operands _core/launched _core/yielding
    _scheduling/custom _scheduling/dmda _scheduling/idle_workers _scheduling/notes
    _scheduling/perfmodel/estimates _scheduling/perfmodel/models _scheduling/policy
    _scheduling/prefetch _scheduling/queues _tasks/nodes profiling/_accounting/device_account
    profiling/_accounting/state_log profiling/_accounting/worker_account
    profiling/_format/events/task profiling/_format/intervals profiling/_format/timing
    profiling/_probes/preemption/watch
    workers/_call workers/_cpu workers/_cuda/events workers/_cuda/gpu workers/_cuda/pool
    workers/_cuda/worker workers/_thread
""".split()  # noqa: SIM905

BUILD = """
import sys, mypyc.build, setuptools
files = ["--ignore-missing-imports", "--follow-imports=silent", *sys.argv[1:]]
modules = mypyc.build.mypycify(files, group_name="stardial._hot", debug_level="0", opt_level="1")
setuptools.setup(name="hot", packages=[], ext_modules=modules, script_args=["build_ext", "-i"])
"""
FOLDERS = {"runtime": "stardial", "workers": "stardial.workers", "profiling": "stardial.profiling"}
ASKED = os.environ.get("STARDIAL_COMPILE", "").strip()
WANTED = ASKED != "0" and not sysconfig.get_config_var("Py_GIL_DISABLED")


class Build(build_py):
    def run(self):
        super().run()
        if not self.editable_mode:
            for stale in Path(self.build_lib).rglob("*.so"):
                stale.unlink()
            if WANTED:
                compile_in(Path(self.build_lib))


class Platform(Distribution):
    def has_ext_modules(self):
        return WANTED or bool(self.ext_modules)


def compile_in(library):
    """The three source folders are one package only here, where they have been copied."""
    with tempfile.TemporaryDirectory() as folder:
        package = Path(shutil.copytree(library / "stardial", Path(folder, "stardial")))
        command = [sys.executable, "-c", BUILD, *(f"stardial/{name}.py" for name in HOT)]
        compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc").split()[0]
        if not shutil.which(compiler) or subprocess.run(command, cwd=folder).returncode:
            if ASKED == "1":
                sys.exit("stardial: the compilation failed")
            print("stardial: not compiled, so each task will cost more", file=sys.stderr)
        else:
            for extension in package.rglob("*.so"):
                shutil.copy(extension, library / extension.relative_to(folder))


def packages():
    for folder, package in FOLDERS.items():
        for marker in sorted(Path(folder).rglob("__init__.py")):
            yield ".".join([package, *marker.parent.parts[1:]])


def extensions():
    """Each folder called `native` holds the C files of a module `_native` in its parent package."""
    for folder, package in FOLDERS.items() if sys.platform == "linux" else ():
        for native in sorted(Path(folder).rglob("native")):
            yield Extension(
                ".".join([package, *native.parent.parts[1:], "_native"]),
                sources=sorted(map(str, native.glob("*.c"))),
                depends=sorted(map(str, native.glob("*.h"))),
                optional=ASKED != "1",
            )


setup(
    packages=list(packages()),
    ext_modules=list(extensions()),
    cmdclass={"build_py": Build},
    distclass=Platform,
)
