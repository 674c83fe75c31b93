import errno

from railwatch.agent.health.node.stored import Stored
from railwatch.agent.node.state_file import BorrowedState, StateFile
from railwatch.agent.node.state_folder import claimed


async def saved(state, boot_id):
    state.save(Stored(boot_id=boot_id))
    await state.flush()


async def test_the_last_of_quick_saves_is_what_a_restart_reads(tmp_path):
    state = StateFile(tmp_path)
    for number in range(50):
        state.save(Stored(boot_id=str(number)))
    await state.flush()
    assert StateFile(tmp_path).load().boot_id == "49"
    assert [path.name for path in tmp_path.iterdir()] == ["state.json"]


async def test_a_damaged_file_is_set_aside_with_a_warning(tmp_path, caplog):
    (tmp_path / "state.json").write_text('{"version": 1, "sta')
    state = StateFile(tmp_path)
    assert state.load() == Stored()
    await saved(state, "new")
    (aside,) = tmp_path.glob("state.json.damaged-*")
    assert aside.read_text() == '{"version": 1, "sta'
    assert aside.name in caplog.text
    assert StateFile(tmp_path).load().boot_id == "new"


def test_the_draft_of_a_killed_agent_is_removed_by_the_folders_next_owner_alone(tmp_path):
    (draft := tmp_path / ".state.json.x7k2").write_text("{")
    StateFile(tmp_path, writable=False).load()
    assert draft.exists()
    StateFile(tmp_path).load()
    assert not draft.exists()


async def test_a_later_releases_file_is_left_as_it_is(tmp_path):
    (tmp_path / "state.json").write_text('{"version": 99}')
    state = StateFile(tmp_path)
    state.load()
    await saved(state, "new")
    assert (tmp_path / "state.json").read_text() == '{"version": 99}'


async def test_a_full_disk_keeps_the_old_file_warns_once_and_is_retried(tmp_path, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    state = StateFile(tmp_path)
    await saved(state, "old")
    monkeypatch.setattr("os.fsync", full)
    await saved(state, "new")
    assert StateFile(tmp_path).load().boot_id == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["state.json"]
    assert caplog.text.count("No space left") == 1
    monkeypatch.undo()
    await state.flush()
    assert StateFile(tmp_path).load().boot_id == "new"


def test_an_agent_can_start_while_a_command_runs_and_keeps_the_file(tmp_path):
    state = BorrowedState(tmp_path, writable=True)
    state.load()
    with claimed(tmp_path):
        state.save(Stored(boot_id="command"))
        assert not state.commit()
    assert list(tmp_path.iterdir()) == []


def test_of_two_commands_at_once_the_later_does_not_undo_the_earlier(tmp_path):
    states = {name: BorrowedState(tmp_path, writable=True) for name in ("accept", "check")}
    for name, state in states.items():
        state.load()
        state.save(Stored(boot_id=name))
    assert [state.commit() for state in states.values()] == [True, False]
    assert StateFile(tmp_path).load().boot_id == "accept"
