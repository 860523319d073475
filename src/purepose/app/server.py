"""Serving the page to this computer alone."""

import os
import signal
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from purepose.app.job import JobRunner
from purepose.app.worker import Worker
from purepose.errors import InputError, first_line, needing_extra

_HOSTS = ["127.0.0.1", "localhost"]
# Gradio's page names scripts and fonts on other hosts; the browser is told not to fetch them.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"


def serve(port: int | None, opens_browser: bool, weights: Path | None) -> None:
    """Until it is interrupted. Uploads and results lie in a private folder, which is then deleted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="purepose-") as folder,
        closing(Worker(JobRunner(Path(folder), weights))) as worker,
    ):
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False"}
        with needing_extra("app"):
            import gradio
        from starlette.middleware import Middleware
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from purepose.app.page import SCRIPT, STYLE, build_page

        # Another site cannot reach it by pointing its own name at this computer.
        guards = [Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS), Middleware(_with_policy)]
        worker.start()
        page = build_page(worker, Path(folder))
        try:
            _, address, _ = page.launch(
                server_name=_HOSTS[0],
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                run_history=False,
                enable_monitoring=False,
                inbrowser=opens_browser,
                prevent_thread_lock=True,
                quiet=True,
                max_file_size="2gb",
                footer_links=[],
                theme=gradio.themes.Base(
                    font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
                ).set(block_info_text_color="*block_label_text_color"),
                css=STYLE,
                head=f"<script>{SCRIPT}</script>",
                app_kwargs={"middleware": guards},
            )
        except OSError as error:
            raise InputError(
                f"the page cannot be served ({first_line(error)}): give another --port"
            ) from error
        print(f"The page is at {address} until you press Ctrl-C.", flush=True)
        page.block_thread()


def _with_policy(app: Any) -> Any:
    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        async def sending(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"content-security-policy", _POLICY.encode())]
            await send(message)

        await app(scope, receive, sending)

    return guarded
