import pytest

from protodns.controller.duplicate_logs import without_duplicate_logs
from protodns.model.desired import ObjectRef, SourceResult
from protodns.model.problems import Problem, Reason
from protodns.telemetry.board import ProblemBoard, log

DB = ObjectRef("Service", "web", "db")
WAITS = Problem(str(DB), Reason.SOURCE_UNAVAILABLE, "it depends on EndpointSlice objects")
DUPLICATES = {WAITS, Problem(str(DB), Reason.KEPT_LAST_GOOD, "db keeps its records")}
OTHERS = {
    Problem("EndpointSlice", Reason.SOURCE_UNAVAILABLE, "may not list them"),
    Problem(str(DB), Reason.INVALID_TTL, "its TTL is no number"),
    Problem("Service/web/other", Reason.KEPT_LAST_GOOD, "other keeps its records"),
}


@pytest.mark.parametrize(("level", "logged"), [("INFO", OTHERS), ("DEBUG", OTHERS | DUPLICATES)])
def test_what_follows_from_an_unreadable_kind_is_reported_but_logged_only_to_debug(
    caplog, monkeypatch, level, logged
):
    caplog.set_level(level, log.name)
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    board = ProblemBoard()
    with without_duplicate_logs([SourceResult(DB, (), (WAITS,))]):
        board.post("all", OTHERS | DUPLICATES)
    assert set(caplog.messages) == set(map(str, logged))
    assert set(board.problems()) == OTHERS | DUPLICATES
