"""Builds the C extensions. Everything else about the package is in setup.cfg."""

import os
import re
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path
from runpy import run_path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = "thconv_cli/backends/kernels"
TOOM_COOK = "thconv_cli/backends/native/toom_cook.py"

# Each kernel body is compiled once for each of these. The lists match EACH_ISA in isa.c.
ISAS = {
    "x86_64": {
        "baseline": [],
        "avx2": ["-mavx2", "-mfma"],
        "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
    },
    "aarch64": {"neon": []},
    "arm64": {"neon": []},
}
ISAS["x86_64"]["avx512vnni"] = [*ISAS["x86_64"]["avx512"], "-mavx512vnni"]
ONLY_BODY = {"avx512vnni": f"{KERNELS}/fixed_body.c"}  # it shares the others with avx512
# In ISO mode gcc emits no fused multiply-add unless it is told to.
FLAGS = ["-std=c11", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]
FLAGS += ["-Wall", "-Wextra"]
FLAGS += os.environ.get("THCONV_CFLAGS", "").split()  # unlike CFLAGS, these come last and win


def write_matrices(folder: str) -> None:
    """matrices.h: Winograd's matrices as constants, so that the compiler drops their zeros and ones."""
    lines = ["#define EACH_MATRIX(X)"]
    for matrix, number in run_path(TOOM_COOK)["compiled_matrices"]().items():
        rows = ", ".join("{" + ", ".join(map(str, row)) + "}" for row in matrix)
        lines.append(f"    X({number}, {len(matrix)}, {len(matrix[0])}, {rows})")
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "matrices.h").write_text(" \\\n".join(lines) + "\n")


def isa_flags(platform: str, compiler_command: str) -> dict[str, list[str]]:
    """The instruction sets of every architecture that is being built, each with its flags.

    On a Mac, `-arch` flags choose the architectures, and universal2 is both. A body is then compiled for its
    own architecture alone: setuptools drops its own `-arch` flags from a command that is given one.
    """
    machine = platform.rpartition("-")[2]
    if not platform.startswith("macosx"):
        return ISAS.get(machine, {"baseline": []})
    machines = re.findall(r"-arch\s+(\S+)", os.environ.get("ARCHFLAGS") or compiler_command)
    machines = machines or (["arm64", "x86_64"] if machine == "universal2" else [machine])
    return {isa: ["-arch", one, *flags] for one in machines for isa, flags in ISAS.get(one, {}).items()}


class BuildForEachIsa(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if ext is kernels:
            self.compile_bodies(ext)
        super().build_extension(ext)

    def compile_bodies(self, ext: Extension) -> None:
        write_matrices(self.build_temp)
        isas = isa_flags(sysconfig.get_platform(), " ".join(getattr(self.compiler, "compiler_so", [])))

        def compile_body(body: str, isa: str) -> str:
            return self.compiler.compile(
                [body],
                output_dir=f"{self.build_temp}/{isa}",
                macros=[("THC_ISA", isa)],
                include_dirs=[self.build_temp],
                extra_postargs=FLAGS + isas[isa],
            )[0]

        jobs = [(body, isa) for body in sorted(glob(f"{KERNELS}/*_body.c")) for isa in isas]
        jobs = [(body, isa) for body, isa in jobs if ONLY_BODY.get(isa, body) == body]
        with ThreadPoolExecutor(os.cpu_count()) as compilers:
            ext.extra_objects = list(compilers.map(compile_body, *zip(*jobs, strict=True)))


kernels = Extension(
    "thconv_cli.backends._kernels",
    sources=[source for source in sorted(glob(f"{KERNELS}/*.c")) if not source.endswith("_body.c")],
    depends=[*sorted(glob(f"{KERNELS}/**/*.[ch]", recursive=True)), TOOM_COOK],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=FLAGS,
    libraries=["m"],
    extra_link_args=["-pthread"],
    py_limited_api=True,
    optional=True,  # without a compiler the package installs all the same, and runs on NumPy
)

tables = Extension(
    "thconv_cli.formats._binary",
    sources=["thconv_cli/formats/_binary.c"],
    define_macros=kernels.define_macros,
    extra_compile_args=[*FLAGS, "-ffp-contract=off"],  # it must round as NumPy does
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[kernels, tables], cmdclass={"build_ext": BuildForEachIsa})
