from cuship.setuptools import add_jit_pack, with_jit_packs
from setuptools import Extension, setup

setup(
    ext_modules=[add_jit_pack(Extension("powers", ["module.c"]), "powers_pack", "fragments.toml")],
    cmdclass={"build_ext": with_jit_packs()},
)
