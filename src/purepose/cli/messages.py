"""Messages in the command's terms: a parameter is spelled as its option."""

import typer

from purepose.errors import InputError, Parameter, format_message

# The options that are not named after their Python keyword.
_OPTION_NAMES = {
    "allow_unusual": "allow-unusual-camera",
    "distances": "distance",
    "environments": "environment",
    "models": "object",
    "rescale": "rescale-camera",
}
# By prefix and name.
_PYTHON_NOTES = {
    ("give", "allow_unusual"): "(allow_unusual=True in Python)",
    ("select one with", "camera_id"): "(camera_id in Python)",
}


def spell_option(parameter: Parameter) -> str:
    name = _OPTION_NAMES.get(parameter.name, parameter.name.replace("_", "-"))
    argument = parameter.value if isinstance(parameter.value, str) else None
    note = _PYTHON_NOTES.get((parameter.prefix, parameter.name))
    return " ".join(filter(None, [parameter.prefix, f"--{name}", argument, note]))


def print_error(error: InputError) -> None:
    typer.echo(f"error: {format_message(error.template, spell_option)}", err=True)
