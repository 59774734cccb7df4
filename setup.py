"""Ship configs, tools and the zoo inside the package, in OpenMMLab's ``.mim`` folder."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithMim(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        mim = Path(self.build_lib, "mmseg_moe", ".mim")
        shutil.rmtree(mim, ignore_errors=True)
        for folder in ("configs", "tools", "zoo"):
            shutil.copytree(folder, mim / folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy("model-index.yml", mim)


setup(cmdclass={"build_py": BuildWithMim})
