"""Jobs files as people and spreadsheets save them."""

import pytest

from gpuquota._api.errors import UserError
from gpuquota._cli.csv_files import jobs_csv
from gpuquota._manifests.job_file import parse_jobs
from gpuquota._simulation.jobs import Job

HEADER = "submit,namespace,gpus,seconds\n"


def read(text, encoding="utf-8"):
    return parse_jobs(text.encode(encoding), "jobs.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "0,x,2,1234.5", "utf-8"),
        (HEADER + '0, x ,2.0,"1,234.5"\r\n,,,\r\n' + HEADER, "utf-8-sig"),
        ("sep=;\nNovember's jobs;;;\n\nSubmit;Namespace;GPUs;Seconds;\n0;x;2;1.234,5;\n", "utf-8"),
        ("seconds\tgpus\tnamespace\tsubmit\r1\u00a0234,5\t2\tx\t0\r", "utf-16"),
    ],
)
def test_saved_forms_read_alike(text, encoding):
    assert [(e.submit, e.namespace, e.gpus, e.seconds) for e in read(text, encoding).jobs] == [(0, "x", 2, 1234.5)]


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-11-02T00:00:00Z", "2026-11-13T15:30:00+01:00"),
        ("11/2/2026", "11/13/2026 2:30:00 PM"),
        ("02/11/26 0:00", "13/11/26 14:30"),
        ("02.11.2026", "13.11.2026 14:30"),
        ("2-Nov-26", '"November 13, 2026 14:30"'),
    ],
)
def test_dates_count_from_the_first(dates):
    file = read(HEADER + "".join(f"{each},x,1,1\n" for each in dates))
    assert (file.first_date, file.jobs[1].submit) == (1_793_577_600, 11 * 86_400 + 14.5 * 3600)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("submit,team,gpus,seconds\n0,x,1,1", "jobs.csv:1: the header lacks namespace"),
        (HEADER + "\n0,x,1.5,1", "jobs.csv:3: gpus: '1.5' is not a whole number"),
        (HEADER + "0,x,1,-4", "jobs.csv:2: seconds: '-4' is negative"),
        (HEADER + "0,x,1,1e99", "jobs.csv:2: seconds: '1e99' is over the limit"),
        (HEADER + "0,x,1,1,5", "jobs.csv:2: this row has 5 cells"),
        (HEADER + "0,x,1", "jobs.csv:2: seconds is empty"),
        (HEADER + '0,x,1,"1\n0,x,1,1\n', "jobs.csv:2: a quotation mark"),
        (HEADER + "01/02/2026,x,1,1", "jobs.csv:2: submit: '01/02/2026' may give the day or the month first"),
        (HEADER + "0,x,1,1\n2026-01-01,x,1,1", "jobs.csv:3: submit: '2026-01-01' is a date"),
        (HEADER + "46328.375,x,1,1", "jobs.csv:2: submit: 46328.375 may be seconds or a spreadsheet's day number"),
        (HEADER.replace(",", ";") + "0;x;1;7.200", "jobs.csv:2: seconds: '7.200' may be 7200 or a fraction"),
        ("pods," + HEADER + "10000,0,x,1,1\n" * 200, "jobs.csv:102: the jobs pass the limit of 1,000,000 pods"),
    ],
)
def test_a_bad_row_gets_its_line_and_cause(text, expected):
    with pytest.raises(UserError) as refusal:
        read(text)
    assert str(refusal.value).startswith(expected)


def test_a_column_that_is_not_read_is_named():
    assert read("pod," + HEADER + "2,0,x,1,1").notes == ("jobs.csv: the column 'pod' is not read; did you mean pods?",)


def test_a_recording_reads_back_and_holds_no_formula():
    written = jobs_csv([Job(1_793_577_600, "x", 8, 60, 2, "=1+1", "H100", "high", {"user": "ann"})], ["user"])
    assert read(written).jobs == [Job(0, "x", 8, 60, 2, "'=1+1", "H100", "high", {"user": "ann"}, line=2)]
