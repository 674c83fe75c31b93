"""What a server's and a client's TLS settings have in common."""

import asyncio.sslproto
import os
import re
import ssl

from .sections import Section

KEYS = ("cert", "cert_file", "key", "key_file", "min_version", "max_version")

_VERSIONS = {
    "TLS10": ssl.TLSVersion.TLSv1,
    "TLS11": ssl.TLSVersion.TLSv1_1,
    "TLS12": ssl.TLSVersion.TLSv1_2,
    "TLS13": ssl.TLSVersion.TLSv1_3,
}
_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----.*?(-----END \1-----|\Z)", re.DOTALL)
_RECORD_BYTES = 17 * 1024


def new_context(section: Section, protocol: "ssl._SSLMethod") -> ssl.SSLContext:
    """With the section's versions, and its certificate if it has one."""
    # asyncio gives each TLS connection a buffer of 256 KiB, which for 2,048 agents is half a gigabyte.
    asyncio.sslproto.SSLProtocol.max_size = _RECORD_BYTES
    context = ssl.SSLContext(protocol)
    minimum = max(section.choice("min_version", _VERSIONS, "TLS12"), ssl.TLSVersion.TLSv1_2)
    maximum = section.choice("max_version", _VERSIONS, "TLS13")
    if maximum < minimum:
        raise section.error("max_version", "must be at least TLS12, and at least min_version")
    context.minimum_version, context.maximum_version = minimum, maximum
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate CA may be the anchor
    certificate, key = _pem(section, "cert"), _pem(section, "key")
    if certificate and key:
        _load_key_pair(context, section, certificate + key)
    elif certificate or key or protocol == ssl.PROTOCOL_TLS_SERVER:
        missing = "key" if certificate else "cert"
        raise section.error("", f"{missing}_file or {missing} is missing")
    return context


def load_authorities(context: ssl.SSLContext, section: Section, key: str) -> bool:
    """Returns whether the section names any authority."""
    if authorities := _pem(section, key):
        try:
            context.load_verify_locations(cadata=authorities.decode("ascii"))
        except (ssl.SSLError, ValueError):
            raise section.error(section.spelling(key), "expected certificates in PEM form") from None
    return bool(authorities)


def _pem(section: Section, key: str) -> bytes | None:
    """Only the blocks, without the comments and byte order marks that may be around them."""
    if (content := section.content(key)) is None:
        return None
    blocks = list(_BLOCK.finditer(content))
    if not blocks or not blocks[-1][2]:
        raise section.error(section.spelling(key), "it is cut short" if blocks else "expected PEM form")
    return b"".join(block[0] + b"\n" for block in blocks)


def _load_key_pair(context: ssl.SSLContext, section: Section, pair: bytes) -> None:
    def refuse_to_prompt() -> bytes:
        raise section.error(section.spelling("key"), "an encrypted key is not supported")

    # Python takes a key only from a file, and this one is on no disk.
    try:
        with open(os.memfd_create("key"), "wb", buffering=0) as file:
            file.write(pair)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=refuse_to_prompt)
    except ssl.SSLError as error:
        cause = (error.reason or "one is not valid").lower().replace("_", " ")
        raise section.error("", f"the certificate and the key are no usable pair: {cause}") from None
    except OSError as error:
        raise section.error("", f"cannot hand the key to OpenSSL through /proc: {error.strerror}") from None
