"""What the text of an Xid says beyond its number: an NVLink error's subcode, or a new recovery action.

A process name may stand before these words, but its 15 characters are too few to imitate them.
"""

import re
from typing import TypedDict

from ..readings.events import RecoveryChange, Subcode
from ..readings.gpu import RECOVERY_ACTIONS

_WORD = "0x[0-9a-f]{1,8}"
_NVLINK = re.compile(rf"on link \d+ ?\(({_WORD}(?:, {_WORD}){{6}})\)", re.ASCII)
_NVLINK5 = re.compile(
    r"(?:, (?P<unit>[A-Z0-9_/]+) *)? (?P<severity>Fatal|Nonfatal) +XC\d+ +i\d+ +Link "
    rf"(?:-?\d+ \((?P<interrupt>{_WORD}) (?P<status>{_WORD}))?",
    re.ASCII,
)
_RECOVERY = re.compile(rf"recovery action changed from ({_WORD}) \([^)]*\) to ({_WORD})", re.ASCII)


class Details(TypedDict, total=False):
    """Members of an `Event`."""

    fatal: bool
    subcode: Subcode
    recovery: RecoveryChange


def details_of(xid: int, message: str) -> Details:
    if xid == 74 and (match := _NVLINK.search(message)):
        return {"subcode": Subcode(tuple(int(register, 16) for register in match[1].split(", ")))}
    if xid == 154 and (match := _RECOVERY.search(message)):
        return {"recovery": RecoveryChange(_action(match[1]), _action(match[2]))}
    if 144 <= xid <= 150 and (match := _NVLINK5.search(message)):
        details: Details = {"fatal": match["severity"] == "Fatal"}
        if match["status"]:
            reason = int(match["interrupt"], 16) >> 20 & 0x3F
            details["subcode"] = Subcode((int(match["status"], 16),), match["unit"] or "", reason)
        return details
    return {}


def _action(word: str) -> str:
    code = int(word, 16)
    return RECOVERY_ACTIONS[code] if code < len(RECOVERY_ACTIONS) else f"code_{code}"
