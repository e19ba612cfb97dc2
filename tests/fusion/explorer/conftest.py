import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import requests

import fusion

GALAXIES = 60
ODD_IDS = ["<img src=x onerror=alert(1)>", "=1+1", "../../catalogue.csv", "J000411.19+020924.0", "007"]


class Client:
    """Speaks to a server as its page does."""

    def __init__(self, url):
        self.url, self.base = url, f"http://{urlsplit(url).netloc}"
        self.token = url.partition("token=")[2]

    def send(self, path, body=None, **headers):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {self.token}"} | {k.replace("_", "-"): v for k, v in headers.items()}
            return session.request("GET" if body is None else "POST", self.base + path, json=body, headers=headers)

    def ask(self, path, body=None):
        response = self.send(f"/api/{path}", body)
        assert response.ok, response.text
        return response.json()

    def view(self, view, **query):
        return self.ask("galaxies", {"view": view, **query})["galaxies"]

    def label(self, label, *galaxies):
        return self.ask("labels", {"label": label, "galaxies": galaxies})["action"]


@pytest.fixture(scope="session")
def unlabelled(survey, tmp_path_factory):
    """A work folder with embeddings and no labels, and the true classes. Every fourth galaxy is a ring."""
    folder = tmp_path_factory.mktemp("unlabelled")
    table = pd.read_csv(survey[0])[:GALAXIES].drop(columns="label")
    table["file"] = [survey[0].parent / file for file in table["file"]]
    table.loc[: len(ODD_IDS) - 1, "id"] = ODD_IDS
    table.loc[3, ["ra", "dec"]] = np.nan
    table.assign(objid=1237648720693755918).to_csv(folder / "catalogue.csv", index=False)
    rings = np.arange(GALAXIES) % 4 == 0
    embeddings = np.random.default_rng(0).normal(size=(GALAXIES, 16))
    embeddings[rings, :8] += 4
    np.save(folder / "embeddings.npy", embeddings)
    fusion.import_features(folder / "catalogue.csv", folder / "run", features=folder / "embeddings.npy")
    return folder, pd.Series(np.where(rings, "ring", "other"), table["id"])


@pytest.fixture
def truth(unlabelled):
    return unlabelled[1]


@pytest.fixture
def workdir(unlabelled, tmp_path):
    return shutil.copytree(unlabelled[0], tmp_path / "own") / "run"


@pytest.fixture
def connect():
    """Return a client of an address, or of a new server on a work folder."""
    with ExitStack() as stack:

        def start(where):
            if isinstance(where, str):
                return Client(where)
            return Client(stack.enter_context(fusion.explore(where, browser=False, wait=False)).url)

        yield start


@pytest.fixture
def client(connect, workdir):
    return connect(workdir)
