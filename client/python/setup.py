# SPDX-License-Identifier: MIT
"""The extension module, which pyproject.toml cannot describe to older versions of setuptools."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "shmclient._native",
            sorted(glob("native/*.c")),
            depends=glob("native/*.h"),
            include_dirs=["native"],
            libraries=["dl"],
            extra_compile_args=["-std=gnu11", "-fvisibility=hidden"],
        )
    ]
)
