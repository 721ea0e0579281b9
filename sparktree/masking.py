"""Masking credentials, and the literals of `where` and `query`, in errors and logs. Runs on the driver.

Credentials are found by their syntax. Libraries also echo values out of context, so a run registers its own.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

MASK = "***"

_CREDENTIAL_WORDS = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|credential|signature|authorization"
    r"|(?:access|account|api|private|encryption)[._-]?key|\b(?:sig|sas|pass)\b"
)
_CREDENTIAL_NAME = re.compile(rf"(?!.*provider$).*(?:{_CREDENTIAL_WORDS}|key$|pass$)", re.IGNORECASE)
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|\{(?:[^}\n]|\}\})*\}"""
_KEY = rf"(?:{_CREDENTIAL_WORDS})[\w.-]{{0,200}}"
_KEYED_VALUES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_KEY}['\"]?\s*(?:=>?|:)\s*(?P<secret>{_QUOTED})",  # SQL, JSON, TOML, and ODBC's braces
        rf"{_KEY}=(?P<secret>[^\s;&]*[^\s;&'\".,:)])",
        r"\b(?:password|secret|token) (?P<secret>'(?:[^'\\\n]|\\.)*')(?=\s*[,)])",  # SQL's OPTIONS (...)
        r"jdbc:oracle:\w+:[^\s/@]+/(?P<secret>\S+)@",
    )
]
# A raw secret can hold "@" and "/", so the user information extends to the last "@" before any parameters that does not
# start a version number (STORE@2). A bucket's URI has no port. A normalized path keeps one slash of "://".
_AT_SIGN = r"@(?!\d+(?![\w.-]))"
_PORT = r"""\d{1,5}(?:[/;?,]|[:.)'"]*\s)"""
_USER_INFO = re.compile(
    rf"(?:\b(?:s3[an]?|gs|gcs):/+(?=[^\s/:]+:)|(?<=\w):/+(?=[^\s/:;\[]*:(?!{_PORT}))|\bhttps?://(?=[^\s/]*@))"
    rf"(?P<user_info>(?:[^\s/:]*:)?(?P<secret>(?:[^/@\n]{{0,64}}(?=@))?(?:(?![?&;]{_KEY}=)\S){{0,2048}}?))"
    rf"{_AT_SIGN}(?!(?:(?![?;][\w.]+=)\S)*{_AT_SIGN})",
    re.IGNORECASE,
)
_URI_QUERY = re.compile(r"(\w:/[^\s?]*)\?(?=[^\s=]+=|\w{8})(?:\S*[^\s'\".,:)])?")
_SQL_TOKEN = re.compile(
    r"`[^`]*`|raise_error\('[^']*'"  # not masked: a quoted identifier, and an intentional error message
    r"""|(?P<literal>'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|--[^\n]*|/\*.*?\*/|\b\d[\d.]*)""",
    re.DOTALL,
)
_MIN_LENGTH = 3  # a shorter value would match unrelated parts of a message
_MIN_SUBSTRING_LENGTH = 6  # a shorter value is masked only as a whole word


class _Secrets(NamedTuple):
    credentials: frozenset[str]
    statements: frozenset[str]


_secrets_by_origin: ContextVar[Mapping[str, _Secrets]] = ContextVar("secrets_by_origin")


def redact_secrets(text: str) -> str:
    """Return `text` without the user information and query strings of its URIs, and with passwords masked."""
    text = _USER_INFO.sub(_remove_user_info, text)
    for pattern in _KEYED_VALUES:
        text = pattern.sub(_mask_secret_group, text)
    return _URI_QUERY.sub(r"\1", text)


def register_secrets(origin: str, option_values: Mapping[str, Any]) -> None:
    """Register the secrets in `option_values` for `mask_message`, replacing those last registered by `origin`."""
    statements = (str(option_values[name]) for name in ("where", "query") if option_values.get(name))
    credentials = (value for value in _find_credentials(option_values) if value.lower() not in ("true", "false"))
    secrets = _Secrets(frozenset(credentials), frozenset(statements))
    _secrets_by_origin.set({**_secrets_by_origin.get({}), origin: secrets})


def mask_message(message: str) -> str:
    """Return `message` without credentials, and without the literals of any registered statement that it quotes."""
    registered_secrets = _secrets_by_origin.get({}).values()
    for statement in (statement for secrets in registered_secrets for statement in secrets.statements):
        masked_statement = _SQL_TOKEN.sub(lambda token: MASK if token["literal"] else token[0], statement)
        message = message.replace(repr(statement), repr(masked_statement)).replace(statement, masked_statement)
    credentials = [value for secrets in registered_secrets for value in secrets.credentials]
    return redact_secrets(_mask_values(message, credentials))


def mask_trace(trace: str) -> str:
    """Return `mask_message(trace)` without any registered literal, which Spark quotes apart from its statement."""
    literals = [
        part.strip("% ")
        for secrets in _secrets_by_origin.get({}).values()
        for statement in secrets.statements
        for token in _SQL_TOKEN.finditer(statement)
        for part in re.split(r"""['"\\\n]""", token["literal"] or "")
    ]
    return _mask_values(mask_message(trace), literals)


def _find_credentials(option_values: Mapping[str, Any], prefix: str | None = None) -> Iterator[str]:
    """Yield the credentials in `option_values`. `prefix` is None at the top level, whose keys are option names."""
    for name, value in option_values.items():
        key = f"{prefix or ''}{name}"
        if isinstance(value, Mapping):
            if prefix is not None or name in ("read_options", "spark"):
                yield from _find_credentials(value, "" if prefix is None else f"{key}.")
        elif prefix is not None and _CREDENTIAL_NAME.match(key):
            yield str(value)
        elif isinstance(value, str):
            for pattern in (*_KEYED_VALUES, _USER_INFO):
                yield from (match["secret"].strip("'\"{}") for match in pattern.finditer(value))


def _mask_values(text: str, values: Iterable[str]) -> str:
    for value in sorted({value for value in values if len(value) >= _MIN_LENGTH}, key=len, reverse=True):
        pattern = re.escape(value) if len(value) >= _MIN_SUBSTRING_LENGTH else rf"(?<!\w){re.escape(value)}(?![\da-z])"
        text = re.sub(pattern, MASK, text)
    return text


def _remove_user_info(match: re.Match[str]) -> str:
    prefix = match.string[match.start() : match.start("user_info")]
    # With several "@" around a "/", the host is unknown, and what follows must not be mistaken for it.
    return f"{prefix}{MASK}@" if re.search("@.*/", match["user_info"]) else prefix


def _mask_secret_group(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start("secret")] + MASK + match.string[match.end("secret") : match.end()]
