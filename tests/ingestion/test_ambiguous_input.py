"""Input files that could be misread without any error. All data is synthetic."""

import polars as pl
import pytest

from shortlist import ShortlistError
from shortlist.experiments.design import Metric
from shortlist.experiments.outcomes import parse_outcomes
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.io.tables import Table, read_table
from tests.support.input_files import write_file

EVENTS = "user_id,item_id,timestamp\nu1,a,1700000000\nu2,b,1700090000\n"


def test_unread_files_in_a_directory_are_reported(tmp_path):
    for name in ("events.csv", "returns.csv"):
        write_file(tmp_path / name, EVENTS)
    assert any("did not read ['returns.csv']" in note for note in read_log(tmp_path).notes)
    write_file(tmp_path / "events (1).csv", EVENTS.replace("u2", "u3"))
    with pytest.raises(ShortlistError, match=r"may contain more events.*#events\*"):
        read_log(tmp_path)
    assert len(read_log(f"{tmp_path}#events*").log.schema.users) == 3


def test_a_recbole_knowledge_graph_is_not_read_as_events(tmp_path):
    write_file(tmp_path / "shop.inter", "user_id:token\titem_id:token\nu1\ti1\n")
    write_file(tmp_path / "shop.kg", "head_id:token\ttail_id:token\ni1\ti2\n")
    result = read_log(tmp_path)
    assert result.log.n_events == 1
    assert any("did not read ['shop.kg']" in note for note in result.notes)


def test_a_model_in_the_input_directory_is_ignored(tmp_path, model):
    write_file(tmp_path / "events.csv", EVENTS)
    model.save(tmp_path / "model")
    assert read_log(tmp_path).log.n_events == 2


def test_unescaped_quotes_do_not_corrupt_ids(tmp_path):
    text = 'user_id,item_id,note\n"u1","a","plain"\n"u1","a","12" pizza"\n'
    rows = read_table(write_file(tmp_path / "log.csv", text), "events").frame.rows()
    assert rows == [("u1", "a", "plain"), ("u1", "a", '12" pizza')]


def test_quotes_that_merge_adjacent_lines_are_reported(tmp_path):
    text = 'user_id\titem_id\tnote\nu1\ta\t"great\nu2\tb\tsize 12"\n'
    notes = read_log(write_file(tmp_path / "log.tsv", text)).notes
    assert any("may merge two rows" in note for note in notes)


@pytest.mark.parametrize("header", ["id,name,kind", "item_id,,kind"])
def test_a_data_row_with_a_known_column_name_is_not_the_header(tmp_path, header):
    items = write_file(
        tmp_path / "items.csv", f"{header}\na,Alien,movie\nb,Emma,book\nc,Up,movie\n"
    )
    assert len(read_log(write_file(tmp_path / "log.csv", EVENTS), items).log.schema.items) == 3


@pytest.mark.parametrize("prefix", ["jdbc:postgresql://", " postgresql://", ""])
def test_the_error_for_an_invalid_url_omits_the_password(prefix):
    with pytest.raises(ShortlistError, match="only postgresql://") as error:
        read_log(f"{prefix}bob:hunter2@127.0.0.1/db#events")
    assert "hunter2" not in str(error.value)


def test_one_precise_time_does_not_change_the_resolution_of_daily_outcomes():
    times = [1_699_920_000 + 86_400 * day for day in range(5)] + [1_699_920_017, None]
    frame = pl.DataFrame({"timestamp": times, "event_id": [*"aabcdef"]})
    table = Table(frame.with_columns(user_id=pl.lit("1.2E+11")), "posted", has_string_ids=True)
    outcomes = parse_outcomes(table, Metric(name="m"), DataOptions())
    assert outcomes.time_resolution == 86_400
    assert outcomes.events.height == 6
    assert any("event_id" in note for note in outcomes.notes)
