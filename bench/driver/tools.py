# SPDX-License-Identifier: MIT
"""The programs that a run needs. The optional ones are built here, so that configure needs none."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

BENCH = Path(__file__).resolve().parents[1]
TOP = BENCH.parent
STOPWATCH = BENCH / "workers/stopwatch"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PLASMA = Path(os.environ.get("PLASMA_PREFIX") or CACHE / "shmd/plasma").resolve()
ICEORYX = Path(os.environ.get("ICEORYX_PREFIX") or "/usr").resolve()


class UnavailableError(Exception):
    """This machine cannot measure that, which is no failure."""


class BenchError(Exception):
    """Something that should have worked did not."""


def compile_if_outdated(output: Path, inputs: Sequence[Path], command: Sequence[object]) -> None:
    if output.exists() and all(i.stat().st_mtime < output.stat().st_mtime for i in inputs):
        return
    print(f"Building {output.name}", file=sys.stderr)
    output.parent.mkdir(parents=True, exist_ok=True)
    if subprocess.run([*map(str, command), "-O2", "-g", "-o", output], check=False).returncode:
        raise BenchError(f"cannot build {output}")


@dataclass
class Tools:
    tree: Path
    built: Path  # where the optional ones go
    wrap_client: list[str]
    wrap_daemon: list[str]
    commands: dict[str, list[str]] = field(default_factory=dict)

    def _peer(
        self, sources: Sequence[Path], compiler: Sequence[str], flags: Sequence[str]
    ) -> list[str]:
        header, code = STOPWATCH.with_suffix(".h"), STOPWATCH.with_suffix(".c")
        stopwatch, program = self.built / "stopwatch.o", self.built / sources[0].stem
        common = ["-D_GNU_SOURCE", f"-I{TOP}", "-Wall"]
        compile_if_outdated(stopwatch, [code, header], ["cc", *common, "-c", code])
        inputs = [*sources, stopwatch]
        compile_if_outdated(program, inputs, [*compiler, *common, *inputs, *flags])
        return [str(program)]

    def _plasma(self) -> list[str]:
        if not (PLASMA / "bin/plasma-store-server").exists() or not shutil.which("c++"):
            raise UnavailableError(
                "Plasma needs a C++ compiler and "
                "`micromamba create -p ~/.cache/shmd/plasma -c conda-forge libarrow=11`"
            )
        flags = [f"-isystem{PLASMA}/include", f"-L{PLASMA}/lib", f"-Wl,-rpath,{PLASMA}/lib"]
        flags += ["-Wno-cpp", "-lplasma", "-larrow"]  # its header warns that it is deprecated
        return self._peer([BENCH / "peers/plasma.cc"], ["c++", "-std=c++17"], flags)

    def _iceoryx(self) -> list[str]:
        headers = sorted(ICEORYX.glob("include/iceoryx/v2.*/iceoryx_binding_c"))
        if not headers or not (ICEORYX / "bin/iox-roudi").exists():
            raise UnavailableError("iceoryx needs `apt install iceoryx libiceoryx-binding-c-dev`")
        flags = [f"-isystem{headers[-1].parent}", f"-L{ICEORYX}/lib", f"-Wl,-rpath,{ICEORYX}/lib"]
        flags += ["-pthread", "-liceoryx_binding_c"]
        return self._peer([BENCH / "peers/iceoryx.c", BENCH / "workers/frames.c"], ["cc"], flags)

    def _package(self) -> None:
        """Without pip, which not every Python has."""
        source, target = TOP / "client/python", self.built / "shmclient"
        headers = Path(sysconfig.get_path("include"))
        if not (headers / "Python.h").exists():
            raise UnavailableError("the Python package needs `apt install python3-dev`")
        target.mkdir(parents=True, exist_ok=True)
        for module in source.glob("shmclient/*.py"):
            shutil.copyfile(module, target / module.name)
        command = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", f"-I{headers}"]
        compile_if_outdated(
            target / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}",
            list(source.glob("native/*.[ch]")),
            [*command, f"-I{source}/native", *source.glob("native/*.c"), "-ldl"],
        )

    def _find(self, system: str) -> list[str]:
        if system in ("shmd", "bare"):
            return [str(self.tree / "bench/workers" / system)]
        if system in ("plasma", "iceoryx"):
            return self._plasma() if system == "plasma" else self._iceoryx()
        if system == "shmclient":
            self._package()
        return [sys.executable, "-B", str(BENCH / "workers/python.py"), system]

    def worker(self, system: str) -> list[str]:
        if system not in self.commands:
            self.commands[system] = self._find(system)
        return self.commands[system]
