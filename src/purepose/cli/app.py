"""purepose app"""

from typing import Annotated

from typer import Option

from purepose.cli.options import UnusedWeights


def app(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="TCP port.  [default: the first free one from 7860]")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    weights: UnusedWeights = None,
) -> None:
    """Serve a local web page that estimates a pose from an uploaded mesh and image."""
    from purepose.app.server import serve

    serve(port, not no_browser)
