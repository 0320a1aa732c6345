"""Optional packages, and the extras that install them."""

import importlib
from types import ModuleType


class MissingExtraError(ImportError):
    """An optional package is needed and is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says that `pip install "maskfuse[extra]"` provides it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise  # The package is there but broken, and the extra would not mend it.
        raise MissingExtraError(
            f'this needs {module}, which is not installed: pip install "maskfuse[{extra}]"',
            name=module,
        ) from None
