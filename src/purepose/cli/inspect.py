"""purepose inspect"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from purepose.cli.input_options import check_overwrite_applies
from purepose.cli.options import AsJson, Overwrite, Symmetry, reads_meshes
from purepose.errors import InputError

_COMMAND_NAME = "inspect"


@reads_meshes
def inspect(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Meshes or .pose files.")],
    symmetry: Symmetry = "auto",
    as_json: AsJson = False,
    output: Annotated[Path | None, Option("--output", "-o", help="A PNG file for the picture.")] = None,
    overwrite: Overwrite = False,
    **mesh: Any,
) -> None:
    """Show each part's size, frame and symmetries."""
    import numpy as np

    from purepose.files.atomic import write_atomically
    from purepose.files.bodies import MESH_SUFFIXES
    from purepose.files.figures import encode_figure
    from purepose.files.meshes import check_mesh_options_apply, given_options, read_part_and_unit
    from purepose.files.model_file import read_model
    from purepose.files.result_files import check_result_paths
    from purepose.geometry.part import check_names
    from purepose.inspection.choice import with_symmetries
    from purepose.inspection.picture import draw_part
    from purepose.inspection.words import as_models_info, explain_part

    if output is not None:
        if output.suffix.lower() != ".png":
            raise InputError(f"{output}: the picture is a PNG, so end its name with .png")
        check_result_paths(_COMMAND_NAME, [output], files, overwrite)
    check_overwrite_applies(overwrite, output)
    option_names = given_options(mesh) + ["--symmetry"] * (symmetry != "auto")  # type: ignore[arg-type]
    # With --json, --unit is also the unit of the JSON.
    check_mesh_options_apply(files, [name for name in option_names if not (name == "--unit" and as_json)])
    parts, file_units = [], {}
    for path in files:
        if path.suffix.lower() not in MESH_SUFFIXES:
            if not (stored := read_model(path).parts):
                raise InputError(f"{path}: this network holds no object to inspect")
            parts += stored
            continue
        given, file_units[path.stem] = read_part_and_unit(path, **mesh)
        if given.symmetries and symmetry != "none":
            typer.echo(f"{given.name}: its symmetries are listed in models_info.json.", err=True)
        parts.append(with_symmetries(given, symmetry))
    if as_json:
        check_names([part.name for part in parts])
    typer.echo(
        json.dumps(as_models_info(parts, mesh["unit"], file_units))
        if as_json
        else "\n\n".join(map(explain_part, parts))
    )
    if output is not None:
        write_atomically(output, encode_figure(np.vstack([draw_part(part) for part in parts]), _COMMAND_NAME))
        typer.echo(f"Wrote {output}", err=True)
