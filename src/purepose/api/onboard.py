"""`purepose.onboard`: build a `.pose` file from meshes, without training."""

from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from purepose.errors import InputError, Parameter
from purepose.features.dinov2 import load_encoder
from purepose.io.atomic import check_replaceable
from purepose.io.paths import PathsLike, as_paths
from purepose.methods.interface import Method, OnboardOptions
from purepose.methods.registry import METHODS, read_model_with_method
from purepose.model_file import write_model
from purepose.parts.mesh_io import MeshOptions, read_part
from purepose.parts.symmetry_mode import SymmetryMode


def onboard(
    meshes: PathsLike,
    output: str | PathLike[str],
    *,
    symmetry: SymmetryMode = "auto",
    encoder: str | PathLike[str] = "dinov2",
    weights: str | PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **mesh: Unpack[MeshOptions],
) -> None:
    """Write a model file with one codebook per mesh. The options match `purepose onboard`."""
    check_replaceable(Path(output), overwrite)
    parts = [read_part(path, **mesh) for path in as_paths(meshes)]
    get_dinov2 = cache(load_encoder)
    method, network_path = _select_method(encoder)
    assert method.onboard
    write_model(
        Path(output), method.onboard(parts, OnboardOptions(symmetry, network_path, get_dinov2, quiet))
    )


def _select_method(encoder: str | PathLike[str]) -> tuple[Method[Any], Path | None]:
    """`encoder` is a method's `encoder_name`, or a model file with a network and no parts."""
    methods = {method.encoder_name: method for method in METHODS.values() if method.encoder_name}
    if isinstance(encoder, str) and encoder in methods:
        return methods[encoder], None
    if (path := Path(encoder)).exists():
        model, method = read_model_with_method(path)
        if method.onboard and method.train and not model.parts:
            return method, path
    names = ", ".join(sorted(methods))
    disp6d = Parameter("method", "disp6d")
    raise InputError(t"'{path}' is not an encoder: use {names}, or a file of train {disp6d}")
