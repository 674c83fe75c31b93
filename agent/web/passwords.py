"""Checking passwords against bcrypt hashes, which is slow on purpose.

A correct password is cached, so wrong ones cannot delay a scraper.
"""

import asyncio
import hashlib
import os
import time
from collections.abc import Mapping
from http import HTTPStatus

import bcrypt

from .limits import MOST_PASSWORD_CHECKS, MOST_PASSWORD_CHECKS_PER_ADDRESS
from .responses import HttpError

_MOST_REMEMBERED = 1024
_SIGNIFICANT_BYTES = 72
_PAUSE_FACTOR = 4  # times the time of a wrong password, so that guessing uses at most a fifth of a core


class Passwords:
    def __init__(self) -> None:
        self._key = os.urandom(32)
        self._remembered: dict[bool, dict[bytes, None]] = {True: {}, False: {}}  # right ones, wrong ones
        self._checks: dict[bytes, tuple[str | None, asyncio.Task[bool]]] = {}  # with who asked
        self._lock = asyncio.Lock()
        self._next_check = 0.0

    async def match(
        self, users: Mapping[bytes, bytes], user: bytes, password: bytes, peer: str | None
    ) -> bool:
        # An unknown user takes as long as a known one.
        hashed, password = users.get(user) or next(iter(users.values())), password[:_SIGNIFICANT_BYTES]
        known = user in users
        # Keyed, so that the time of a lookup tells nothing about a password.
        attempt = hashlib.blake2b(b"%d%b%b:%b" % (known, hashed, user, password), key=self._key).digest()
        for verdict, attempts in self._remembered.items():
            if attempt in attempts:
                return verdict
        if attempt not in self._checks:
            peers = [each for each, _ in self._checks.values()]
            if len(peers) >= MOST_PASSWORD_CHECKS or peers.count(peer) >= MOST_PASSWORD_CHECKS_PER_ADDRESS:
                reason = "too many passwords are waiting to be checked"
                raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, reason, [("Retry-After", "1")])
            self._checks[attempt] = peer, asyncio.create_task(self._check(attempt, password, hashed, known))
        return await asyncio.shield(self._checks[attempt][1])

    async def _check(self, attempt: bytes, password: bytes, hashed: bytes, known: bool) -> bool:
        try:
            async with self._lock:
                await asyncio.sleep(self._next_check - time.monotonic())
                matches, seconds = await asyncio.to_thread(_compare, password, hashed)
                if not (right := matches and known):
                    self._next_check = time.monotonic() + _PAUSE_FACTOR * seconds
        finally:
            del self._checks[attempt]
        attempts = self._remembered[right]
        attempts[attempt] = None
        if len(attempts) > _MOST_REMEMBERED:
            del attempts[next(iter(attempts))]
        return right


def _compare(password: bytes, hashed: bytes) -> tuple[bool, float]:
    began = time.thread_time()
    return bcrypt.checkpw(password, hashed), time.thread_time() - began
