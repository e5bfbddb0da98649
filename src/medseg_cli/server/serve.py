"""Serving the editor on the loopback interface."""

import errno
import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import waitress

from medseg_cli.core.cache import is_writable
from medseg_cli.core.errors import UsageError
from medseg_cli.server.app import MAX_REQUEST_BYTES, create_app
from medseg_cli.server.editor import Editor

_DEFAULT_PORT = 8750  # fixed, because a browser keeps unsaved edits per port


def serve_editor(editor: Editor, port: int | None, *, open_browser: bool) -> None:
    """Print the editor's URL, and serve until SIGINT, SIGTERM or SIGHUP."""
    token, listener = secrets.token_urlsafe(24), _bind_port(port)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(
        create_app(editor, token), sockets=[listener], threads=8, max_request_body_size=MAX_REQUEST_BYTES
    )
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal_number == signal.SIGTERM or signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, signal.default_int_handler)
    with ExitStack() as stack:
        print(url, flush=True)
        if open_browser:
            redirect_path = stack.enter_context(_create_redirect_file(url))
            threading.Thread(target=webbrowser.open, args=[redirect_path.as_uri()], daemon=True).start()
        server.run()


def _bind_port(port: int | None) -> socket.socket:
    """Without a `port`, bind the default port, or any if that is in use."""
    try:
        return socket.create_server(("127.0.0.1", _DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _bind_port(0)
        raise UsageError(f"--port {port}: {error.strerror}; choose another port") from error


@contextmanager
def _create_redirect_file(url: str) -> Iterator[Path]:
    """A private page that leads to `url`. On the browser's command line, other users could read the token.

    A browser that is a snap can read neither the temporary directory nor hidden files in the home directory.
    """
    home = Path(os.environ.get("HOME", ""))
    directory = home if home.is_absolute() and is_writable(home) else None
    with tempfile.NamedTemporaryFile("w", prefix="medseg-editor-", suffix=".html", dir=directory) as file:
        print(f'<meta http-equiv="refresh" content="0; url={url}">', file=file, flush=True)
        yield Path(file.name)
