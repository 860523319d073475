"""Option handling that several subcommands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from purepose.errors import InputError

if TYPE_CHECKING:
    from purepose.files.bit_depth import BitDepthConverter


def reject_options(is_set_by_option: Mapping[str, object], reason: str) -> None:
    """Raise InputError, naming the first option that is set, rather than ignore it."""
    for option, is_set in is_set_by_option.items():
        if is_set:
            raise InputError(f"{option} {reason}")


def check_overwrite_applies(overwrite: bool, output_path: Path | None) -> None:
    reject_options({"--overwrite": overwrite and output_path is None}, "requires an output: give -o")


def check_unit_applies(model_paths: list[Path], mesh_options: Mapping[str, Any]) -> None:
    """The commands reject `--unit` with only `.pose` files, which `load` accepts."""
    from purepose.files.meshes import check_mesh_options_apply

    check_mesh_options_apply(model_paths, ["--unit"] if mesh_options["unit"] is not None else [])


def check_stage_options(
    stage: str, *, settle: bool, has_depth: bool, diffusion_steps: int, has_strip: bool = False
) -> None:
    if has_depth or stage != "refined":
        reject_options({"--settle": settle}, "applies only at --stage refined, without --depth")
    if stage != "direct" and not has_strip:
        reject_options(
            {"--diffusion-steps": diffusion_steps != 1},
            "applies only at --stage direct, or to estimate's --strip",
        )


def create_bit_depth_converter(bit_depth: int | None, source: object) -> BitDepthConverter:
    """Return a converter that reports each inferred depth on stderr."""
    from purepose.files.bit_depth import BitDepthConverter

    def report_inference(inferred_depth: int) -> None:
        message = f"{source}: no bit depth is stated, so the values are read as {inferred_depth}-bit"
        typer.echo(f"warning: {message}. Give --bit-depth to set it", err=True)

    return BitDepthConverter(bit_depth, report_inference)
