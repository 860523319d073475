"""`InputError`, and helpers that convert other failures to it."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string.templatelib import Template, convert
from types import ModuleType

# A call that does not match its function. Constructors are exempt: readers unpack a file's values into them.
_INVALID_CALL = re.compile(r"(?<!__)\(\) (got|missing|takes) |object is not callable")


@dataclass(frozen=True)
class Parameter:
    """A reference to a parameter in a message, which each front end spells in its own syntax.

    `name` is the Python keyword, and `value` the argument that the message recommends. `prefix` is the text
    before the name that a front end may reword: the page ticks a checkbox where the command gives an option.
    """

    name: str
    value: str | bool | None = None
    prefix: str = ""


# Returns a front end's text for a parameter and its prefix, or None if the front end lacks the parameter.
type SpellParameter = Callable[[Parameter], str | None]

# By prefix and name: the references that are not a keyword of the function that the caller used.
_PYTHON_SPELLINGS = {
    ("Give", "camera"): "Use Camera.from_file",
    ("or", "fov"): "or Camera.from_fov",
    ("give", "rescale"): None,
    ("an", "environments"): "environments",
    ("onboard", "encoder"): "onboard as its encoder",
}


def spell_keyword(parameter: Parameter) -> str | None:
    """Spell `parameter` for a Python caller, such as `overwrite=True`."""
    argument = "" if parameter.value is None else f"={parameter.value!r}"
    keyword = f"{parameter.prefix} {parameter.name}{argument}".lstrip()
    return _PYTHON_SPELLINGS.get((parameter.prefix, parameter.name), keyword)


def format_message(template: Template, spell: SpellParameter) -> str:
    """Format `template` like an f-string, with each `Parameter` in the front end's spelling.

    A nested template is an optional clause, which is omitted if the front end lacks one of its parameters.
    """
    fragments = []
    for item in template:
        if isinstance(item, str):
            fragments.append(item)
        elif isinstance(item.value, Parameter):
            fragments.append(spell(item.value) or f"{item.value.prefix} {item.value.name}".lstrip())
        elif not isinstance(item.value, Template):
            fragments.append(format(convert(item.value, item.conversion), item.format_spec))
        elif all(spell(value) for value in item.value.values if isinstance(value, Parameter)):
            fragments.append(format_message(item.value, spell))
    return "".join(fragments)


class InputError(ValueError):
    """An invalid input file or value. The message names the input and the cause.

    A message that names a parameter is a t-string with a `Parameter`. `str` spells it for Python, and other
    front ends pass `template` to `format_message`.
    """

    def __init__(self, message: str | Template) -> None:
        self.template = Template(message) if isinstance(message, str) else message
        super().__init__(format_message(self.template, spell_keyword))


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Prefix the message of any InputError raised in the block with `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(t"{path}: " + error.template) from error


@contextmanager
def wrap_read_errors(path: Path, kind: str) -> Iterator[None]:
    """Convert an error that the content of `path` causes to an InputError that names the file and its `kind`.

    An error that no content can cause is a defect in purepose, and propagates unchanged.
    """
    if not path.exists():
        raise InputError(f"{path}: no such {kind} file")
    if path.is_dir():
        raise InputError(f"{path}: this is a directory, not the {kind} file")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path}: the {kind} file is empty")
    with prefix_errors(path):
        try:
            yield
        except InputError:
            raise
        except MemoryError as error:
            raise InputError(f"there is not enough memory to read the {kind} file") from error
        except KeyError as error:
            raise InputError(f"the {kind} file has no entry {error}") from error
        except Exception as error:  # Parsers raise arbitrary exception types on a corrupt file.
            if _is_defect(error):
                raise
            raise InputError(f"not a readable {kind} file ({summarise_error(error)})") from error


def _is_defect(error: Exception) -> bool:
    """Return whether purepose's own code raised `error`, for a reason that is independent of the input.

    Readers index parsed documents directly, so a ValueError, a LookupError, or a TypeError or AttributeError
    on a parsed value means that the document has the wrong structure.
    """
    # A `__getattr__` hook, such as NumPy's, raises on behalf of its caller.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    *_, raising_frame = (frame for frame in frames if frame.f_code.co_name != "__getattr__")
    if not _is_own_module(raising_frame.f_globals.get("__name__", "")):
        return False
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ModuleType | type) or _is_own_module(type(error.obj).__module__)
    if isinstance(error, TypeError):
        return _INVALID_CALL.search(str(error)) is not None
    return isinstance(error, NameError | ImportError | AssertionError | NotImplementedError)


def _is_own_module(module_name: str) -> bool:
    return module_name.partition(".")[0] == __package__


def summarise_error(error: Exception) -> str:
    """Return the first line of the message, up to 160 characters, or the type name if that is empty."""
    return str(error).strip().partition("\n")[0][:160] or type(error).__name__


def check_file_size(path: Path, max_mebibytes: int) -> None:
    """Raise InputError if the file at `path` exceeds `max_mebibytes`."""
    if (size := path.stat().st_size / 2**20) > max_mebibytes:
        raise InputError(f"the file has {size:,.0f} MiB; the limit is {max_mebibytes:,}")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an InputError that names the package `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'this needs {error.name}: in the clone, run pip install ".[{extra}]"') from error
