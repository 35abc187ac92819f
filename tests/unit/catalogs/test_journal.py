import random

import fsspec

from odp.catalogs.journal import Journal
from odp.storage.directories import Directory


def open_journal(directory):
    return Journal(Directory(str(directory), {}, fsspec.filesystem("file")))


def commit_state(directory, state):
    journal = open_journal(directory)
    assert journal.append_entry(journal.read_latest().create_successor(0, state))


def test_every_entry_reads_back_its_state(tmp_path):
    generator, states, state = random.Random(0), [], {}
    for _ in range(70):
        changes = {f"record {generator.randrange(40)}": generator.randrange(3) for _ in range(5)}
        state = {name: value for name, value in (state | changes).items() if value}
        states.append(state)
        commit_state(tmp_path, state)

    assert [open_journal(tmp_path).read_entry(number).state for number in range(1, 71)] == states


def test_each_record_is_stored_a_logarithmic_number_of_times(tmp_path):
    for count in range(1, 257):
        commit_state(tmp_path, {f"partition/{index}": 1 for index in range(count)})
    stored_count = sum(path.read_text().count("partition/") for path in tmp_path.iterdir())

    assert stored_count < 256 * 6
    assert len(list(open_journal(tmp_path).read_entry(255).iterate_chain())) == 8
