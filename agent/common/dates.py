"""Times, as they are stored and as people read them."""

from datetime import UTC, datetime
from typing import Annotated

import msgspec

UnixTime = Annotated[float, msgspec.Meta(ge=-1e10, le=1e11)]  # that a calendar can show


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
