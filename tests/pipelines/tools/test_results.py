import base64
import gzip
import io
import json
import tarfile
import zipfile
from urllib.parse import quote

import pytest

from pipelines.tools.base import Capture, File
from pipelines.tools.results import Secrets

TOKEN = "tok/3n+é&0123456789"
SECRETS = Secrets([TOKEN, "prod", "eu"])
CONTENT = f"prod {TOKEN}\n".encode()


@pytest.mark.parametrize("text", ["product-api", "preprod", "prod_db", "prodé", "eu", "cHJvZAxyz"])
def test_a_short_value_stays_inside_another_word(text):
    assert SECRETS.mask(text) == text


@pytest.mark.parametrize(
    "around", ["{}", "api-{}.example", '"{}"', "a\\n{}", "stage%3D{}%26", "\x1b[1;31m{}\x1b[0m", "环境是{}了"]
)
def test_a_short_value_is_masked_as_a_whole_word(around):
    assert SECRETS.mask(around.format("prod")) == around.format("[secret]")


def test_twelve_characters_are_masked_anywhere_and_eleven_are_not():
    assert Secrets(["abcdefghijkl", "mnopqrstuvw"]).mask("XabcdefghijklX XmnopqrstuvwX") == "X[secret]X XmnopqrstuvwX"


def test_the_length_of_the_value_counts_and_not_that_of_its_encoding():
    secrets = Secrets(["a/b/c/d/e"])
    assert secrets.mask("a%2Fb%2Fc%2Fd%2Fe a%2Fb%2Fc%2Fd%2Fen") == "[secret] a%2Fb%2Fc%2Fd%2Fen"


@pytest.mark.parametrize("form", [quote(TOKEN), quote(TOKEN, safe="").lower(), json.dumps(TOKEN)[1:-1]])
def test_encodings_are_masked(form):
    assert SECRETS.mask(f"x{form}x") == "x[secret]x"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_is_masked_inside_basic_credentials(user):
    masked = SECRETS.mask(base64.b64encode(f"{user}:{TOKEN}".encode()).decode())
    assert "[secret]" in masked and len(masked) <= 20


def test_overlapping_secrets_leave_nothing_of_either():
    secrets = Secrets(["first-half-shared", "shared-second-half", "half"])
    assert secrets.mask("<first-half-shared-second-half>") == "<[secret]>"


def test_the_mask_is_not_masked():
    secrets = Secrets([TOKEN, "secret", "secret]"])
    assert secrets.mask(secrets.mask(f"{TOKEN} secret")) == "[secret] [secret]"


@pytest.mark.parametrize("kept", [5, 8, 12])
def test_the_halves_of_a_secret_at_a_gap_are_masked(kept):
    capture = Capture(limit=2 * kept)
    capture.add((TOKEN * 3).encode())
    head, _, tail = SECRETS.mask(capture.text()).splitlines()
    assert head == tail == "[secret]"


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("prod.csv", CONTENT)
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("prod.csv")
        member.size = len(CONTENT)
        archive.addfile(member, io.BytesIO(CONTENT))
    return buffer.getvalue()


BINARY = {
    "zip": zipped(),
    "tar": tarred(),
    "gzip": gzip.compress(CONTENT, compresslevel=0),
    "pdf": b"%PDF-1.4\n" + CONTENT,
    "netpbm": b"P5 5 5 255\n" + CONTENT,
    "unknown": b"\x80\x01 " + CONTENT,
}


@pytest.mark.parametrize("name", ["export", "export.txt"])
@pytest.mark.parametrize("kind", BINARY)
def test_a_binary_file_is_never_altered(kind, name):
    assert SECRETS.mask_file(File(name=name, content=BINARY[kind])).content == BINARY[kind]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "latin-1"])
def test_a_text_file_is_masked_and_keeps_its_encoding(encoding):
    file = File(name="prod.conf", content=f"café\r\n{TOKEN}".encode(encoding))
    assert SECRETS.mask_file(file) == File(name="[secret].conf", content="café\r\n[secret]".encode(encoding))


@pytest.mark.parametrize("stray", [b"\0", b"\xff"])
def test_a_log_with_a_stray_byte_is_masked(stray):
    masked = SECRETS.mask_file(File(name="app.log", content=stray + b" " + CONTENT))
    assert masked.content == stray + b" [secret] [secret]\n"
