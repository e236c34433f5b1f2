import socket
import threading
from contextlib import contextmanager

import pytest

import zoo_core
from helpers import write_distribution
from parrot_plugin import ENTRY_POINTS
from serving_helpers import Server
from zoo_core.inference.model import writer_of


@pytest.fixture(scope="package")
def parrot_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parrot")
    write_distribution(folder / "site", "zoo-parrot", ENTRY_POINTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        return zoo_core.train("parrot", out=folder / "run", evaluate=False).run


@pytest.fixture
def run(parrot_run, install):
    install("zoo-parrot", ENTRY_POINTS)
    return parrot_run


@pytest.fixture
def model(run):
    return zoo_core.load(run)


@pytest.fixture
def parrot(model):
    return writer_of(model).generator


@pytest.fixture
def serving(run, model, parrot, tmp_path):
    """Serves in this process, where a test can watch the generator. `other` is a model with an encoder."""
    from zoo_core.serving.access import Access
    from zoo_core.serving.app import new_app
    from zoo_core.serving.limits import Limits
    from zoo_core.serving.models import ServedModel
    from zoo_core.serving.server import _answering, _listening
    from zoo_core.serving.service import Service

    @contextmanager
    def serving(key=b"", **limits):
        service, access = Service(Limits(**limits)), Access(key=key)
        models = {"parrot": model, "other": zoo_core.load(run, options={"recipe.has_encoder": True})}
        with (
            _listening("127.0.0.1", 0, access) as listener,
            service.batcher.engine,
            _answering(new_app(service, access), listener, service.limits),
        ):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**14)  # so that an unread answer soon backs up
            service.open([ServedModel(name, each, tmp_path) for name, each in models.items()])
            parrot.steps.clear()
            yield Server(f"http://127.0.0.1:{listener.getsockname()[1]}")

    return serving


@pytest.fixture
def server(serving):
    with serving() as server:
        yield server


@pytest.fixture
def held(parrot):
    """Inside it, the generator takes a step only for each permit that the test releases."""

    @contextmanager
    def held():
        permits = parrot.permits = threading.Semaphore(0)
        try:
            yield permits
        finally:
            parrot.permits = None
            permits.release()

    return held
