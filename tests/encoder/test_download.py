"""Downloads from a mock hub on the loopback interface."""

import socket
import threading
import time

import pytest
from huggingface_hub import constants

from medseg_cli.encoder import download

HEADER = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n"


@pytest.fixture
def serve_chunks(monkeypatch):
    """Send the chunks at intervals of 0.5 s, and then leave the connection open."""
    finished = threading.Event()

    def send_chunks(chunks):
        with server.accept()[0] as connection:
            connection.recv(1 << 16)
            for chunk in chunks:
                connection.sendall(chunk)
                time.sleep(0.5)
            finished.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", f"http://127.0.0.1:{server.getsockname()[1]}/")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0)
        monkeypatch.setattr(download, "STALL_TIMEOUT_SECONDS", 2)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield lambda *chunks: threading.Thread(target=send_chunks, args=[chunks], daemon=True).start()
        finished.set()


def test_slow_download_may_exceed_the_stall_timeout(serve_chunks):
    serve_chunks(HEADER[:9], HEADER[9:], b"a", b"b", b"c", b"d")
    assert download.download_weights() == b"abcd"


@pytest.mark.parametrize(
    ("response", "cause"),
    [(b"", "no data for 2 s"), (HEADER + b"ab", "no data for 2 s"), (HEADER.replace(b"200", b"503"), "status 503")],
)
def test_stalled_or_refused_download_fails(serve_chunks, response, cause):
    serve_chunks(response)
    with pytest.raises(ConnectionError, match=cause):
        download.download_weights()
