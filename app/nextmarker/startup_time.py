"""Removes work from a program's start: garbage collections, and imports that nothing uses."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import LazyLoader, find_spec, module_from_spec


def defer_numpy_tools() -> None:
    """SciPy reads every attribute of `numpy`, which would import F2PY, unittest and any installed pytest."""
    for name in ("numpy.f2py", "numpy.testing"):
        if name not in sys.modules and (spec := find_spec(name)) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
            setattr(sys.modules["numpy"], name.removeprefix("numpy."), sys.modules[name])


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Imports create almost no cyclic garbage, and collections take an eighth of the startup time."""
    gc.disable()
    try:
        yield
        gc.freeze()  # Otherwise each full collection traverses all imported modules and blocks requests.
        # A FHIR Bundle has tens of thousands of objects, which the default threshold scans repeatedly.
        gc.set_threshold(20_000)
    finally:
        gc.enable()
