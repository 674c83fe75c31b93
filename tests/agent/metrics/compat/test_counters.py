import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.metrics.compat.counters import parse_counters, read_counters
from railwatch.collectors.common.errors import InputError
from support import needs

# The active rows of each real file, less its duplicates.
REAL = {
    "2021-default": 20,
    "canonical": 85,
    "upstream-1.x-compatibility-metrics": 20,
    "upstream-dcp-metrics-included": 26,
    "upstream-default-counters": 26,
}


def real(name):
    return needs.shared(f"dcgm-exporter/counters-{name}.csv")


def rows_of(content):
    return [counter[:3] for counter in parse_counters(content, "my.csv")]


def by_csv_module(text):
    first = {}
    for row in csv.reader(line for line in text.splitlines() if line.strip() and line[0] != "#"):
        first.setdefault(row[0].strip(), tuple(cell.strip() for cell in row))
    return list(first.values())


def by_spreadsheet(text, **dialect):
    rows = list(csv.reader(text.splitlines()))
    width = max(map(len, rows))
    saved = io.StringIO()
    csv.writer(saved, **dialect).writerows(row + [""] * (width - len(row)) for row in rows)
    return saved.getvalue().encode()


SAVED_AS = {
    "it is": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "padded": lambda text: text.replace(",", " \t, \t").replace("\n", "  \n  ").encode(),
    "duplicate rows": lambda text: f"{text}\n{text}".encode(),
    "two files with BOMs joined": lambda text: f"{text}\n".encode("utf-8-sig") * 2,
    "spreadsheet": by_spreadsheet,
    "every cell quoted": lambda text: by_spreadsheet(text, quoting=csv.QUOTE_ALL),
    "European spreadsheet": lambda text: b"sep=;\r\n" + by_spreadsheet(text, delimiter=";"),
}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("form", SAVED_AS)
def test_real_files_load_however_they_were_saved(name, form):
    text = real(name).read_text()
    expected = by_csv_module(text)
    assert len(expected) == REAL[name]
    assert rows_of(SAVED_AS[form](text)) == expected


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("quote", ["", '"'])
def test_real_files_load_with_commas_in_the_help(name, quote):
    expected = [
        (field, kind, f"Or, rather; {help}") for field, kind, help in by_csv_module(real(name).read_text())
    ]
    text = "\n".join(f"{field}, {kind}, {quote}{help}{quote}" for field, kind, help in expected)
    assert rows_of(text.encode()) == expected


@pytest.mark.parametrize(
    ("row", "help"),
    [
        (b"dcgm_gpu_temp, gauge", ""),
        (b"dcgm_gpu_temp, Gauge, hot # really", "hot # really"),
        (b'dcgm_gpu_temp, gauge, "say ""hot"", twice"', 'say "hot", twice'),
        (b'dcgm_gpu_temp, gauge, "Hot" is 90', '"Hot" is 90'),
        (b'dcgm_gpu_temp, gauge, a 19" rack', 'a 19" rack'),
        (b'dcgm_gpu_temp,gauge,"two\r\nlines"', "two\nlines"),
        ("dcgm_gpu_temp; gauge; 0,5 °C".encode(), "0,5 °C"),
        (b"dcgm_gpu_temp\t\tgauge\tone, two", "one, two"),
    ],
)
def test_help_is_kept_as_given(row, help):
    assert rows_of(row) == [("dcgm_gpu_temp", "gauge", help)]


@pytest.mark.parametrize(
    ("row", "error"),
    [
        ("DCGM_FI_DEV_GPU_TEMP, guage, x", "has the type 'guage'; expected gauge, counter or label"),
        ("My counters", "expected a field, a type and a help text, not 'My counters'"),
        ("DCGM_FI_DEV_GPU_TEMP", "has no type; expected gauge, counter or label"),
        ('dcgm_gpu_temp, gauge, "x\ndcgm_fb_free, gauge, y', "help text is not closed"),
        ('dcgm_gpu_temp, gauge, "x\ndcgm_fb_free, gauge, "y"', "help text is not closed"),
    ],
)  # fmt: skip
def test_a_bad_row_is_named_with_its_line(row, error):
    with pytest.raises(InputError) as raised:
        rows_of(f'# note\r\n\r\ndcgm_fb_used, gauge, "a\nb"\n{row}\n'.encode())
    assert str(raised.value).startswith("my.csv:5: ")
    assert str(raised.value).endswith(error)


def test_a_file_that_is_missing_or_has_no_rows_is_refused(tmp_path):
    path = tmp_path / "counters.csv"
    with pytest.raises(InputError, match=r"cannot read .*No such file"):
        read_counters(path)
    path.write_text("# nothing\n,,\n")
    with pytest.raises(InputError, match="no counters"):
        read_counters(path)


PIECES = st.sampled_from([b"dcgm_fb_used", b"gauge", b",", b";", b"\t", b'"', b"\n", b"#", b" ", b"\xff\xfe"])


@given(st.lists(PIECES | st.binary(max_size=3)).map(b"".join))
def test_any_bytes_give_rows_or_one_line_of_error(content):
    try:
        outcome = rows_of(content)[0][0]
    except InputError as error:
        outcome = str(error)
    assert outcome.isprintable()
    assert "_" in outcome or outcome.startswith("my.csv:")


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\ufeff")).map(str.strip))
def test_any_help_that_the_csv_module_writes_is_read_back(help):
    saved = io.StringIO()
    csv.writer(saved).writerow(["dcgm_fb_used", "gauge", help])
    assert rows_of(saved.getvalue().encode()) == [("dcgm_fb_used", "gauge", help)]
