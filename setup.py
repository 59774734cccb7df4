"""Ship configs, tools and the zoo inside the package, in OpenMMLab's ``.mim`` folder."""

import shutil
from contextlib import suppress
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


def link_for_mim() -> None:
    """``mim train`` looks for the tools inside the package, even in a checkout."""
    mim = Path("mmseg_moe/.mim")
    mim.mkdir(exist_ok=True)
    for name in ("configs", "tools", "model-index.yml"):
        with suppress(OSError):  # it is there already, or this system has no links
            (mim / name).symlink_to(Path("../..", name))


class BuildWithMim(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return link_for_mim()
        mim = Path(self.build_lib, "mmseg_moe", ".mim")
        shutil.rmtree(mim, ignore_errors=True)
        for folder in ("configs", "tools", "zoo"):
            shutil.copytree(folder, mim / folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy("model-index.yml", mim)


setup(cmdclass={"build_py": BuildWithMim})
