"""Keeps camera credentials apart from everything that is shown."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from flstream.errors import FlstreamError

MASK = "***"
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_HOST = r"(?:\[[^\]]+\]|[\w.-]+)(?::\d*)?"
# Some cameras take credentials as parameters, in the query or in the path itself.
_SECRET_NAME = r"(?<![a-z])(?:user|usr|login|account|pass|pw|token|key|auth|secret|sig|credential)[a-z]*="
_SECRET_PARAMETER = re.compile(rf"({_SECRET_NAME})([^&]*)", re.IGNORECASE)
# An @ after this is in a parameter's value, and ends no login.
_QUERY_AFTER_HOST = re.compile(
    rf"(?:^|@){_HOST}(?:/[^?@]*\?[\w.&-]+=|[/?][^@]*?{_SECRET_NAME})", re.IGNORECASE
)
_LOGIN_IN_TEXT = re.compile(r"(?<=://)\S*@")
# Masking a shorter secret, or a plain word, everywhere would garble ordinary words, and so give it away.
SHORTEST_MASKED_SECRET = 6

_secrets: set[str] = set()


class Address(NamedTuple):
    scheme: str
    public: str
    """Safe to show."""
    private: str
    """What FFmpeg opens."""


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def may_hold_credentials(text: str) -> bool:
    return ":" in text.rpartition("@")[0] or _SECRET_PARAMETER.search(text) is not None


def _split_login(rest: str) -> tuple[str, str]:
    """Separate `user:password` from `host/path`, though the password may hold a raw @, / or #."""
    query = _QUERY_AFTER_HOST.search(rest)
    login, at, _ = rest[: query.end() if query else None].rpartition("@")
    # With no colon there is no password, so after a slash the @ is part of the path.
    if "/" in login and ":" not in login:
        return "", rest
    return login, rest[len(login + at) :]


def _escaped(text: str) -> str:
    """Text from a URL may be escaped already. A % that starts no valid escape shows that it is not."""
    if not re.search(r"%(?![0-9a-fA-F]{2})", text):
        try:
            text = unquote(text, errors="strict")
        except UnicodeDecodeError:
            return quote(text, safe="")
    return quote(text, safe="")


def _masked(parameter: str) -> str:
    """No list of names is complete, so only short numbers, such as a channel's, are shown."""
    name, equals, value = parameter.partition("=")
    if not equals:
        return MASK
    is_harmless = re.fullmatch(r"\d{1,2}", value) and not _SECRET_PARAMETER.search(parameter)
    return parameter if is_harmless else f"{name}={MASK}"


def parse_address(url: str, username: str | None = None, password: str | None = None) -> Address:
    """`username` and `password` are taken literally, and replace those in the URL."""
    parts = _URL.match(url)
    assert parts is not None
    scheme, (login, location) = parts["scheme"].lower(), _split_login(parts["rest"])
    if not re.match(rf"{_HOST}(?:[/?#]|$)", location):
        raise FlstreamError(
            f"a {scheme}:// source has no valid host; expected {scheme}://USER:PASSWORD@HOST:PORT/PATH"
        )
    user, _, secret = login.partition(":")
    user = _escaped(user) if username is None else quote(username, safe="")
    secret = _escaped(secret) if password is None else quote(password, safe="")
    path, _, query = location.partition("?")
    public = _SECRET_PARAMETER.sub(rf"\1{MASK}", path)
    if query:
        public += "?" + "&".join(map(_masked, query.split("&")))
    if scheme.startswith("rtmp"):
        # The last part of an RTMP path is often the stream's key.
        public = re.sub(r"^([^/?]+/[^/?]+/)[^/?]{16,}", rf"\1{MASK}", public)
    for found in (secret, *(match[2] for match in _SECRET_PARAMETER.finditer(location))):
        remember_secret(found)
    prefix = f"{user}:{secret}@" if user or secret else ""
    return Address(scheme, f"{scheme}://{public}", f"{scheme}://{prefix}{location}")


def remember_secret(secret: str) -> None:
    forms = (form for form in (secret, unquote(secret)) if len(form) >= SHORTEST_MASKED_SECRET)
    _secrets.update(form for form in forms if not re.fullmatch("[a-z]+", form))


def scrub(text: str) -> str:
    """A last guard for logs and errors, in case a library or plugin quotes a URL or a password."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _LOGIN_IN_TEXT.sub("", text)
