from typing import Annotated, Literal

import msgspec
import pytest
from msgspec import Meta

from railwatch.agent.common.validation import describe


class Job(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1, max_length=3)]


class Request(msgspec.Struct, forbid_unknown_fields=True):
    gpus: Annotated[int, Meta(ge=1, le=8)] | None = None
    seconds: Annotated[float, Meta(gt=0)] = 1
    busy: Annotated[tuple[int | str, ...], Meta(max_length=2)] = ()
    reason: Annotated[str, Meta(pattern=r"\S")] = "x"
    profile: Annotated[str, Meta(pattern="^[a-z]+$")] = "x"
    action: Literal["inject", "heal"] = "heal"
    jobs: tuple[Job, ...] = ()
    sharers: dict[str, int] = {}


@pytest.mark.parametrize(
    ("document", "sentence"),
    [
        ('{"gpus": 0}', "gpus: must be at least 1"),
        ('{"gpus": 9}', "gpus: must be at most 8"),
        ('{"gpus": "two"}', "gpus: must be a whole number, not text"),
        ('{"gpus": 1.5}', "gpus: must be a whole number, not a decimal number"),
        ('{"seconds": 0}', "seconds: must be more than 0"),
        ('{"seconds": 1e999}', "seconds: the number is out of range"),
        ('{"busy": [0, null]}', "busy[1]: must be a whole number or text, not null"),
        ('{"busy": [0, 1, 2]}', "busy: must have at most 2 items"),
        ('{"reason": " "}', "reason: must not be blank"),
        ('{"profile": "A"}', "profile: has characters that are not allowed"),
        ('{"action": "x"}', "action: 'x' is not one of the allowed values"),
        ('{"jobs": [{}]}', "jobs[0].name: is required"),
        ('{"jobs": [{"name": ""}]}', "jobs[0].name: must not be empty"),
        ('{"jobs": [{"name": "long"}]}', "jobs[0].name: must have at most 3 characters"),
        ('{"sharers": {"a": []}}', "sharers: must be a whole number, not a list"),
        ('{"gpu": 1}', "gpu: unknown field"),
        ("[]", "must be an object, not a list"),
        ("{", "the JSON is empty or incomplete"),
    ],
)
def test_an_error_is_a_plain_sentence_that_names_the_field(document, sentence):
    with pytest.raises(msgspec.DecodeError) as raised:
        msgspec.json.decode(document, type=Request)
    assert describe(raised.value) == sentence
