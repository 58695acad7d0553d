import pytest
from click.testing import CliRunner

import modelconv
from modelconv.cli import main
from modelconv.redaction import redacted, shown


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("ftp://me:secret@127.0.0.1:21/a", "ftp://***@127.0.0.1:21/a"),
        ("http://secret:x-oauth-basic@127.0.0.1/a", "http://***@127.0.0.1/a"),
        ("http://secret:@127.0.0.1/a", "http://***@127.0.0.1/a"),
        ("HTTPS://127.0.0.1/a?token=secret", "HTTPS://127.0.0.1/a?***"),
        ("http://u:p@127.0.0.1/a?id=a@b&sig=secret", "http://***@127.0.0.1/a?***"),
        ("http://127.0.0.1/a#secret", "http://127.0.0.1/a?***"),
        ("http://127.0.0.1/a;jsessionid=secret", "http://127.0.0.1/a?***"),
        ("s3://bucket/a?X-Amz-Signature=secret", "s3://bucket/a?***"),
        ("https:/me:secret@127.0.0.1/a", "https://***@127.0.0.1/a"),
        ("zip://a::http://127.0.0.1/a.zip?sig=se::cret", "zip://a::http://127.0.0.1/a.zip?***"),
        ("zip://a::cached::ftp://me:se::cret@h/a.zip", "zip://a::cached::ftp://***@h/a.zip"),
        # A password that was not escaped leaves open where the host is.
        ("ftp://me:se/c@ret@127.0.0.1/a", "ftp://***"),
        ("ftp://me:12/secret@127.0.0.1/a", "ftp://***"),
        ("http://me:se@c?ret@127.0.0.1/a", "http://***"),
        ("http://me:[secret@127.0.0.1/a", "http://***"),
        ("http://127.0.0.1:80/a@b.pt", None),
        ("http://[::1]:80/a@b.pt", None),
        ("s3://bucket/12:30/me@home/a", None),
        ("zip://a.pt::/models/all.zip", None),
        ("file:///models/a?b", None),
        ("folder/b:c@d?e", None),
    ],
)
def test_what_is_shown_of_a_url(url, expected):
    assert shown(url) == (expected or url) == shown(shown(url))


def test_a_text_loses_what_a_server_quotes():
    text = "530 User token@x cannot log in at 127.0.0.1, see 'http://127.0.0.1/?id=secret'."
    assert redacted(text, "ftp://token%40x:1@127.0.0.1/a") == (
        "530 User *** cannot log in at 127.0.0.1, see 'http://127.0.0.1/?***'."
    )


URL = "http://me:SECRET@127.0.0.1:1/a b.pt?token=SECRET"


@pytest.mark.parametrize(
    "arguments",
    [
        [URL],
        [f"--source={URL}"],
        ["convert", "a", "b", URL],
        ["convert", "a", "b", "--to", URL],
        ["convert", "a", "b", "--device", URL],
        ["convert", "a", "b", f"--written-by={URL}"],
        ["convert", "a", "b", "--memory-log", URL],
        ["migrate", "a", "b", "--jobs", URL],
        ["inspect", f" {URL}"],
    ],
)
def test_the_command_does_not_repeat_a_secret(arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code in (1, 2) and "Error" in result.output
    assert "SECRET" not in result.output


def test_a_url_that_was_made_a_path(tmp_path):
    with pytest.raises(modelconv.ModelConvError) as caught:
        modelconv.inspect(tmp_path / URL)
    assert "SECRET" not in str(caught.value)
