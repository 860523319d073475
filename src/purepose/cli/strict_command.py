"""A command that rejects a repeated single-valued option. Typer would keep only the last value."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from purepose.errors import InputError


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(occurrences).items():
            if count > 1 and isinstance(parameter, TyperOption) and _is_single_valued(parameter):
                names = "/".join(parameter.opts + parameter.secondary_opts)
                raise InputError(f"{names} takes one value, but is given {count} times")
        return super().parse_args(ctx, args)


def _is_single_valued(option: TyperOption) -> bool:
    """Repeating a flag loses nothing, unless the flag has a negated form."""
    return bool(option.secondary_opts) if option.is_flag else not option.multiple
