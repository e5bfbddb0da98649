"""The HTTP routes. A request names a case by its id, never by a path."""

from collections.abc import Callable
from typing import Any

import msgspec
from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from medseg_cli.core.digest import compute_digest
from medseg_cli.core.errors import InputError, UsageError, format_error
from medseg_cli.core.review import CaseSummary
from medseg_cli.server.atlas_workspace import AtlasWorkspace
from medseg_cli.server.catalog import CatalogEntry
from medseg_cli.server.editor import Editor
from medseg_cli.server.edits import Edit
from medseg_cli.server.parts import Landmark, PartKind, PartName
from medseg_cli.server.result_workspace import ResultWorkspace
from medseg_cli.server.scissors import EdgePathRequest, find_edge_path
from medseg_cli.server.security import install_guards

MAX_REQUEST_BYTES = 128 * 2**20


class _LandmarksRequest(msgspec.Struct):
    landmarks: list[Landmark]


class _RenameRequest(msgspec.Struct):
    kind: PartKind
    name: str
    new_name: PartName


class _App(Flask):
    def make_response(self, rv: Any) -> Response:
        """Encode lists and dictionaries with msgspec, which knows the parts."""
        if isinstance(rv, list | dict):
            return Response(msgspec.json.encode(rv), mimetype="application/json")
        return super().make_response(rv)


def create_app(editor: Editor, token: str) -> Flask:
    app, workspace = _App(__name__), editor.workspace
    install_guards(app, token)
    app.register_error_handler(Exception, _format_error_response)

    def list_catalog() -> list[CatalogEntry]:
        return [CatalogEntry(*key, color) for key, color in workspace.list_catalog().items()]

    @app.get("/")
    def get_page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/workspace")
    def describe_workspace() -> dict[str, Any]:
        return {
            "mode": workspace.mode,
            "title": workspace.directory.resolve().name.encode(errors="replace").decode(),
            "key": compute_digest(ascii(str(workspace.directory.resolve()))),
            "catalog": list_catalog(),
            "has_measurements": editor.definitions is not None,
        }

    @app.get("/api/cases")
    def list_cases() -> list[dict[str, Any]]:
        return [_describe_summary(summary) for summary in workspace.list_cases()]

    @app.get("/api/case")
    def describe_case() -> dict[str, Any]:
        return editor.describe_case(request.args["case"])

    @app.get("/api/pixels")
    def get_pixels() -> Response:
        return Response(editor.encode_pixels(request.args["case"]), mimetype="application/octet-stream")

    @app.post("/api/edits")
    def apply_edit() -> dict[str, Any]:
        case_id = request.args["case"]
        revision, merge = editor.apply_edit(case_id, _parse_body(Edit))
        summary = _describe_summary(workspace.get_summary(case_id))
        return {"revision": revision, "merge": merge, "summary": summary, "catalog": list_catalog()}

    @app.post("/api/registration")
    def register_case() -> list[Any]:
        return editor.register_case(request.args["case"], _parse_body(_LandmarksRequest).landmarks)

    @app.post("/api/measurements")
    def measure_case() -> list[dict[str, Any]]:
        return editor.measure_case(request.args["case"], _parse_body(_LandmarksRequest).landmarks)

    @app.post("/api/scissors")
    def trace_edge() -> list[list[float]]:
        return find_edge_path(editor.load_image(request.args["case"]), _parse_body(EdgePathRequest))

    @app.post("/api/catalog/set")
    def set_catalog_entry() -> list[CatalogEntry]:
        workspace.catalog.set_entry(_parse_body(CatalogEntry), workspace.list_catalog())
        return list_catalog()

    @app.post("/api/catalog/remove")
    def remove_catalog_entry() -> list[CatalogEntry]:
        entry = _parse_body(CatalogEntry)
        workspace.remove_part(entry.kind, entry.name)
        return list_catalog()

    if isinstance(workspace, AtlasWorkspace):

        @app.post("/api/catalog/rename")
        def rename_part() -> list[CatalogEntry]:
            body = _parse_body(_RenameRequest)
            workspace.rename_part(body.kind, body.name, body.new_name)
            return list_catalog()

    if isinstance(workspace, ResultWorkspace):

        @app.route("/api/update", methods=["GET", "POST"])
        def update_cases() -> dict[str, Any]:
            if request.method == "POST":
                workspace.update_job.start_transfer()
            return workspace.update_job.get_progress()

    return app


def _parse_body[Body](body_type: Callable[..., Body]) -> Body:
    return msgspec.json.decode(request.get_data(), type=body_type)


def _describe_summary(summary: CaseSummary) -> dict[str, Any]:
    fields = ("status", "review_state", "confidence", "message")
    return {"id": summary.case} | {field: getattr(summary, field) for field in fields}


def _format_error_response(error: Exception) -> Response:
    """One line of plain text. The page retries an edit after status 500, and discards it after 400."""
    if isinstance(error, HTTPException):
        message, status = error.description or "", error.code
    else:
        message = format_error(error)
        status = 400 if isinstance(error, InputError | UsageError | msgspec.DecodeError) else 500
    return Response(message.encode(errors="replace"), status, mimetype="text/plain")
