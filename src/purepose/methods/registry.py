"""The only list of methods, and reading a model file of any of them."""

from importlib import import_module
from pathlib import Path
from typing import Any

from purepose.errors import InputError
from purepose.methods.interface import Method
from purepose.model_file import ModelFile, open_archive

# Each is a package beside this module, whose `method.py` defines METHOD. Their generators run in this order.
_PACKAGES = (
    "ea6d",
    "disp6d",
    "templates",
)
METHODS: dict[str, Method[Any]] = {
    method.name: method
    for method in (import_module(f"{__package__}.{package}.method").METHOD for package in _PACKAGES)
}


def read_model_with_method(path: Path) -> tuple[ModelFile[Any], Method[Any]]:
    with open_archive(path) as archive:
        for method in METHODS.values():
            if method.manifest_key in archive.manifest:
                return ModelFile(archive.parts, method.read(archive)), method
        keys = ", ".join(method.manifest_key for method in METHODS.values())
        raise InputError(
            f"the manifest has none of the keys {keys}: it is corrupt, or needs a newer purepose"
        )


def read_model(path: Path) -> ModelFile[Any]:
    return read_model_with_method(path)[0]
