"""Pieces of the Go templates in an alert's annotations."""

from railwatch.agent.cli.export import WEB_PAGE
from railwatch.agent.health.engine.commands import PLACEHOLDER

_LISTED = 10


def literal(text: str) -> str:
    """Text that a template shows as it is."""
    return text.replace("{{", '{{ "{{" }}')


def shell_word(value: str) -> str:
    return f"""'{{{{ {value} | reReplaceAll "'" `'\\''` }}}}'"""


_KNOWN_TO_RULES = {
    "HOST": shell_word("$labels.host"),
    "JOB": shell_word("$labels.workload"),
    "PROMETHEUS_URL": shell_word("$externalURL"),
    "CLUSTER_URL": f"'{WEB_PAGE}'",
}


def command(text: str) -> str | None:
    """A check's command with an alert's values in it. None if it needs one that only a service knows."""
    if not _KNOWN_TO_RULES.keys() >= set(PLACEHOLDER.findall(text)):
        return None
    return PLACEHOLDER.sub(lambda found: _KNOWN_TO_RULES[found[0]], literal(text))


def query(expr: str, *values: str) -> str:
    """A template's query. Each %q takes one of the values, quoted so that it stays text."""
    return f"query (printf `{expr}` {' '.join(values)})"


def listed(series: str, label: str) -> str:
    return (
        f'{{{{ range $i, $each := {series} | sortByLabel "{label}" }}}}'
        f"{{{{ if lt $i {_LISTED} }}}}{{{{ if $i }}}}, {{{{ end }}}}{{{{ $each.Labels.{label} }}}}"
        f"{{{{ else if eq $i {_LISTED} }}}} and more{{{{ end }}}}{{{{ end }}}}"
    )


def line(heading: str, series: str, label: str) -> str:
    """A line that lists a label of the series, if there are any."""
    return f"{{{{ with {series} }}}}\n{heading}: {listed('.', label)}{{{{ end }}}}"
