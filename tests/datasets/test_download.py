"""Finding, downloading and unpacking files. The only server is one on loopback."""

import hashlib
import os
import re
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pooch
import pytest

from cbmlib import InputError, __version__
from cbmlib.datasets import skincon, wbcatt
from cbmlib.datasets._files import RemoteFile, fetch, locate


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.user_agent = self.headers["User-Agent"]
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.server.hangs_up else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.hangs_up = {}, [], False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data" / "example"


def publish(server, file, body, holds=""):
    server.files[f"/{file}"] = body
    url = f"http://127.0.0.1:{server.server_port}/{file}"
    return RemoteFile(file, url, f"sha256:{hashlib.sha256(body).hexdigest()}", holds)


@pytest.fixture(params=[("zip", "scans.zip"), ("gztar", "scans.tgz")], ids=["zip", "tgz"])
def archive(request, server, tmp_path):
    kind, file = request.param
    content = tmp_path / "content"
    (content / "scans" / "images").mkdir(parents=True)
    (content / "scans" / "images" / "1.png").write_text("one")
    (content / "terms.txt").write_text("terms")
    body = Path(shutil.make_archive(tmp_path / "packed", kind, content)).read_bytes()
    return publish(server, file, body, holds="scans/images")


def names(folder):
    return {path.name for path in folder.iterdir()}


def place(folder, file, body):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(body)


def refusal(folder, source, download=True):
    with pytest.raises(InputError) as caught:
        fetch(folder, [source], download)
    message = str(caught.value)
    assert source.url in message and str(folder) in message and source.file in message
    return message


def test_root_comes_before_the_variable_and_the_variable_before_the_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("CBMLIB_DATA", raising=False)
    assert locate("cub", None) == Path(pooch.os_cache("cbmlib")) / "cub"
    monkeypatch.setenv("CBMLIB_DATA", str(tmp_path))
    assert locate("cub", None) == tmp_path / "cub"
    assert locate("cub", tmp_path.parent) == tmp_path.parent / "cub"


def test_files_are_downloaded_once_with_a_bar(server, archive, folder, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    table = publish(server, "labels.csv", b"a,b\n")
    for _ in range(2):
        fetch(folder, [table, archive], download=True)
    assert server.requests == ["/labels.csv", f"/{archive.file}"]
    assert names(folder) == {"labels.csv", archive.file, "scans", "terms.txt"}
    assert (folder / "scans" / "images" / "1.png").read_text() == "one"
    assert "100%" in capsys.readouterr().err


def test_a_download_names_cbmlib_as_its_user_agent(server, folder):
    fetch(folder, [publish(server, "labels.csv", b"a,b\n")], download=True)
    assert server.user_agent == f"cbmlib/{__version__}"


@pytest.mark.parametrize("fault", ["gone", "changed", "not wanted", "no checksum"])
def test_the_steps_by_hand_name_every_file_that_is_still_needed(server, archive, folder, fault):
    held, table = (publish(server, file, b"a,b\n") for file in ("held.csv", "labels.csv"))
    place(folder, held.file, b"a,b\n")
    server.files = {"/labels.csv": b"<html>"} if fault == "changed" else {}
    sources = [held, replace(table, checksum="") if fault == "no checksum" else table, archive]
    with pytest.raises(InputError) as caught:
        fetch(folder, sources, download=fault != "not wanted")
    assert [source.url in str(caught.value) for source in sources] == [False, True, True]


def test_files_on_github_are_pinned_to_a_commit():
    for source in [skincon._DIAGNOSES, *wbcatt._TABLES.values()]:
        assert re.match(r"https://raw.githubusercontent.com/\w+/\w+/[0-9a-f]{12,40}/", source.url)


def test_an_archive_placed_by_hand_is_used(server, archive, folder):
    place(folder, archive.file, server.files[f"/{archive.file}"])
    place(folder, "terms.txt", b"mine")
    fetch(folder, [archive], download=False)
    assert (folder / "scans" / "images" / "1.png").is_file()
    assert (folder / "terms.txt").read_text() == "mine"
    assert not server.requests


@pytest.mark.parametrize(("checked", "cause"), [(True, "checksum"), (False, "not be unpacked")])
def test_a_damaged_archive_is_named_and_kept(server, archive, folder, checked, cause):
    place(folder, archive.file, server.files[f"/{archive.file}"][:100])
    assert cause in refusal(folder, archive if checked else replace(archive, checksum=""))
    assert names(folder) == {archive.file}


def test_an_archive_of_something_else_is_refused(archive, folder):
    assert "holds no birds" in refusal(folder, replace(archive, holds="birds"))


@pytest.mark.parametrize(
    ("fault", "cause"), [("gone", "404"), ("hangs up", "failed"), ("changed", "checksum")]
)
def test_a_bad_download_leaves_nothing_and_can_be_repeated(server, folder, fault, cause):
    source = publish(server, "labels.csv", b"a,b\n" * 999)
    good = server.files
    server.files = {"gone": {}, "changed": {"/labels.csv": b"<html>"}}.get(fault, good)
    server.hangs_up = fault == "hangs up"
    assert cause in refusal(folder, source)
    assert names(folder) == set()
    server.files, server.hangs_up = good, False
    fetch(folder, [source], download=True)
    assert (folder / "labels.csv").read_bytes() == good["/labels.csv"]


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("No space left"), InputError)],
)
def test_interrupted_unpacking_never_looks_complete(server, archive, folder, fault, raised):
    def unpack_some(_, into, **options):
        Path(into, "scans", "images").mkdir(parents=True)
        raise fault

    with pytest.MonkeyPatch.context() as patch, pytest.raises(raised):
        patch.setattr(shutil, "unpack_archive", unpack_some)
        fetch(folder, [archive], download=True)
    assert names(folder) == {archive.file}
    fetch(folder, [archive], download=True)
    assert (folder / "scans" / "images" / "1.png").is_file()
    assert len(server.requests) == 1


def test_nothing_is_downloaded_against_a_wish_or_without_a_checksum(server, archive, folder):
    assert "download=False" in refusal(folder, archive, download=False)
    assert "13 GB" in refusal(folder, replace(archive, checksum="", note="It is 13 GB."))
    assert not server.requests and not folder.exists()


def test_a_partial_copy_is_refused_before_any_download(server, archive, folder):
    place(folder / "scans", "mine.txt", b"mine")
    assert "incomplete" in refusal(folder, archive)
    assert not server.requests and names(folder / "scans") == {"mine.txt"}


def test_a_read_only_folder_works_if_it_is_complete(server, archive, folder, monkeypatch):
    # File modes would not stop the superuser, who runs the tests in a container.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert "read-only" in refusal(folder, archive)
    (folder / "scans" / "images").mkdir(parents=True)
    fetch(folder, [archive], download=True)
    assert not server.requests and names(folder) == {"scans"}
