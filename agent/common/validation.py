"""msgspec's errors in plain words. Its own name Python's types, and end with a JSONPath."""

import re

_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}
_BOUNDS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than"}
_CAUSES = {
    r"Expected `(?:str|array|object)` of length >= 1": "must not be empty",
    r"Expected `str` of length (.=) (\d+)": r"must have \1 \2 characters",
    r"Expected `(?:array|object)` of length (.=) (\d+)": r"must have \1 \2 items",
    r"Expected `(?:int|float)` ([<>]=?) (.*?)(?:\.0)?": r"must be \1 \2",
    r"Expected `str` matching regex '\\\\S'": "must not be blank",
    r"Expected `str` matching regex .*": "has characters that are not allowed",
    r"Invalid (?:enum )?value (.*)": r"\1 is not one of the allowed values",
    r"(?:Number|Integer value) out of range": "the number is out of range",
    r"Input data was truncated": "the JSON is empty or incomplete",
}


def describe(error: Exception) -> str:
    """Such as `running[0].name: must not be empty`. Any other error keeps its words."""
    field, cause = field_and_cause(error)
    return f"{field}: {cause}" if field else cause


def field_and_cause(error: Exception) -> tuple[str, str]:
    """The field is empty for the document as a whole."""
    message, field = str(error), ""
    if located := re.fullmatch(r"(.*) - at (?:`key` in )?`\$([^`]*)`", message, re.DOTALL):
        message, field = located[1], located[2].removesuffix("[...]")
    if key := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", message, re.DOTALL):
        cause = "unknown field" if key[1] == "contains unknown" else "is required"
        return f"{field}.{key[2]}".removeprefix("."), cause
    return field.removeprefix("."), _cause(message)


def _cause(message: str) -> str:
    if kinds := re.fullmatch(r"Expected `(.*)`, got `(.*)`", message):
        wanted = [kind for kind in kinds[1].split(" | ") if kind != "null"] or ["null"]
        given = "a decimal number" if kinds[2] == "float" else _KINDS.get(kinds[2], kinds[2])
        return f"must be {' or '.join(_KINDS.get(kind, kind) for kind in wanted)}, not {given}"
    for pattern, words in _CAUSES.items():
        if found := re.fullmatch(pattern, message, re.DOTALL):
            return re.sub(r"(?<= )[<>]=?(?= )", lambda bound: _BOUNDS[bound[0]], found.expand(words))
    return message
