"""Downloading the weights, with a bound on the time without progress."""

import queue
import threading

from medseg_cli.encoder.architecture import REPOSITORY, REVISION, WEIGHTS_FILE

STALL_TIMEOUT_SECONDS = 15


def download_weights() -> bytes:
    """Raise `ConnectionError` on any failure. A larger `HF_HUB_DOWNLOAD_TIMEOUT` replaces the stall timeout.

    `hf_hub_download` retries for minutes. Socket timeouts omit name resolution and apply to each address of a host,
    so the request runs in a thread.
    """
    from huggingface_hub import constants, get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    timeout = max(STALL_TIMEOUT_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    received: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()

    def receive_chunks() -> None:
        try:
            url = hf_hub_url(REPOSITORY, WEIGHTS_FILE, revision=REVISION)
            with get_session().stream("GET", url, headers=build_hf_headers(), timeout=2 * timeout) as response:
                if not response.is_success:
                    raise ConnectionError(f"HTTP status {response.status_code}")
                for chunk in response.iter_bytes():
                    received.put(chunk)
            received.put(None)
        except Exception as error:  # the hub's HTTP client raises its own types
            received.put(error)

    (thread := threading.Thread(target=receive_chunks, daemon=True)).start()
    chunks, message = [], f"{REPOSITORY} could not be downloaded"
    try:
        while isinstance(item := received.get(timeout=timeout), bytes):
            chunks.append(item)
    except queue.Empty:
        raise ConnectionError(f"{message} (no data for {timeout} s)") from None
    thread.join()
    if item is not None:
        raise ConnectionError(f"{message} ({item if type(item) is ConnectionError else type(item).__name__})") from item
    return b"".join(chunks)
