"""The routes. A galaxy is named by its row in the session, so no text from a request ever becomes a path."""

import io
import mimetypes
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from flask import Flask, Response, abort, request
from PIL import Image
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError
from werkzeug.exceptions import HTTPException

from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.decoding import read_rgb
from fusion.data.sources.label_export import label_table
from fusion.data.tables.writing import write_table
from fusion.explorer.details import details
from fusion.explorer.guards import guard
from fusion.explorer.session import Session
from fusion.explorer.views import Query, listed

# By extension: the format, the longest side in pixels, and how to save it.
PICTURES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "jpg": ("jpeg", 448, {"quality": 88}),
    "png": ("png", 2048, {"compress_level": 1}),
}


class _Shown(BaseModel):
    rows: list[NonNegativeInt] = []


class _Offered(BaseModel):
    row: NonNegativeInt
    chosen: Literal["random", "model", "hand"]


class _Labelling(BaseModel):
    label: str
    galaxies: Annotated[list[_Offered], Field(min_length=1)]


class _Undoing(BaseModel):
    action: Annotated[int, Field(gt=0, lt=2**63)]


class _Class(BaseModel):
    name: str


def _body[Model: BaseModel](model: type[Model]) -> Model:
    return model.model_validate_json(request.get_data())


def _words(message: object, status: int) -> Response:
    return Response(str(message), status, mimetype="text/plain")


def _explain_errors(app: Flask) -> None:
    app.register_error_handler(HTTPException, lambda error: _words(error.description, error.code))
    app.register_error_handler(ValidationError, lambda error: _words(error, 400))
    app.register_error_handler(FusionError, lambda error: _words(error, 409))
    app.register_error_handler(GalaxyError, lambda error: _words(error, 404))


def create_app(session: Session, token: str) -> Flask:
    """Return the WSGI application that serves a session to the holder of a token."""
    # Windows may have scripts on record as plain text, which a browser will not run as modules.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(__name__)
    guard(app, token)
    _explain_errors(app)

    @app.get("/")
    def page() -> Response:
        response = app.send_static_file("index.html")
        response.headers["Cache-Control"] = "no-store"
        return response

    @app.get("/cutouts/<int:row>.<any(jpg, png):extension>")
    def cutout(row: int, extension: str) -> Response:
        if not session.source.cutouts:
            abort(404, "The source names no images.")
        kind, side, options = PICTURES[extension]
        picture = Image.fromarray(read_rgb(session.galaxy(row)))
        picture.thumbnail((side, side))
        picture.save(encoded := io.BytesIO(), kind, **options)
        # The token is part of the address, so nothing is reused by a later server.
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(encoded.getvalue(), headers=headers, mimetype=f"image/{kind}")

    @app.post("/api/state")
    def state() -> dict[str, Any]:
        fit, source = session.fit(), session.source
        counts = fit.labels.table["label"].value_counts()
        return {
            "name": source.path.name if source.path.is_dir() else f"{source.path.parent.name}/{source.path.name}",
            "galaxies": len(session.space.ids),
            "simulated": source.simulated,
            "outdated": session.is_outdated(),
            "classes": [{"name": name, "count": int(counts.get(name, 0))} for name in session.store.classes()],
            "own_labels": fit.labels.own,
            "progress": asdict(fit.advice.progress) | {"passed_over": fit.passed_over},
            **fit.labels.of(_body(_Shown).rows),
        }

    @app.post("/api/galaxies")
    def galaxies() -> dict[str, Any]:
        found = listed(session, _body(Query))
        return {"galaxies": found, **session.labels().of([each["row"] for each in found])}

    @app.get("/api/galaxies/<int:row>")
    def galaxy(row: int) -> dict[str, Any]:
        return details(session, row)

    @app.get("/api/map")
    def places() -> Response:
        if not session.places.done():
            return _words("The map is being drawn.", 202)
        return Response(session.places.result().astype("<f4").tobytes(), mimetype="application/octet-stream")

    @app.get("/api/colours")
    def colours() -> Response:
        return Response(session.class_codes().astype("<u2").tobytes(), mimetype="application/octet-stream")

    @app.post("/api/labels")
    def label() -> dict[str, Any]:
        asked = _body(_Labelling)
        chosen: dict[int, str] = {each.row: each.chosen for each in asked.galaxies}
        return {"action": session.label(asked.label, chosen), **session.labels().of(list(chosen))}

    @app.post("/api/undo")
    def undo() -> dict[str, Any]:
        rows = session.space.ids.get_indexer(session.store.undo(_body(_Undoing).action))
        return session.labels().of(rows[rows >= 0].tolist())

    @app.post("/api/classes")
    def add_class() -> dict[str, str]:
        return {"name": session.store.add_class(_body(_Class).name)}

    @app.post("/api/classes/remove")
    def remove_class() -> dict[str, str]:
        session.store.remove_class(_body(_Class).name)
        return {}

    @app.get("/api/labels.csv")
    def export() -> Response:
        with tempfile.TemporaryDirectory() as private:
            write_table(label_table(session.store), path := Path(private, "labels.csv"))
            return Response(path.read_bytes(), mimetype="text/csv")

    return app
