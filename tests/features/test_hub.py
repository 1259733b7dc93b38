"""A hub that never answers, as behind a hospital's firewall. It is a socket on loopback."""

import socket

import pytest
from huggingface_hub import constants
from skipping import skip_unless_required

from cbmlib import InputError
from cbmlib._features import hub
from cbmlib._features.pretrained import create_backbone
from cbmlib.settings import TrainingSettings

pytestmark = pytest.mark.slow
NAMES, SMALL = ["resnet18", "facebook/dinov2-small"], TrainingSettings(image_size=28)


@pytest.fixture
def silence(monkeypatch):
    """Returns a function that points the client at the socket, and gives that socket."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def start():
            address = f"http://127.0.0.1:{server.getsockname()[1]}"
            template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
            monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
            monkeypatch.setattr(constants, "ENDPOINT", address)
            monkeypatch.setattr(hub, "WAIT_SECONDS", 0.2)
            server.setblocking(False)
            return server

        yield start


@pytest.mark.parametrize("name", NAMES)
def test_cached_weights_load_without_asking(name, silence):
    try:
        online = create_backbone(name, SMALL)
    except InputError as error:
        skip_unless_required(f"the published weights are out of reach: {error}")
    server = silence()
    assert create_backbone(name, SMALL).probe().allclose(online.probe())
    with pytest.raises(BlockingIOError):
        server.accept()
    assert not constants.HF_HUB_OFFLINE


@pytest.mark.parametrize("name", NAMES)
def test_a_first_download_gives_up_and_says_what_to_do(name, silence, tmp_path, monkeypatch):
    silence()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="not on this computer.*does not answer.*Timeout.*copy"):
        create_backbone(name, SMALL)
