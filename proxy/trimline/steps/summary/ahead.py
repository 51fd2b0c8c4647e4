"""Prepares a section while the upstream works on an earlier turn, so that the move only has to put it together."""

from trimline.fold.entry import History
from trimline.fold.work import Work
from trimline.steps.remarks import whole_remark
from trimline.steps.summary.answers import aside_of
from trimline.steps.summary.bulk import steps_of
from trimline.steps.ties import lean_of


def read_ahead(entries: History, work: Work) -> None:
    for admitted in (entry.admitted for entry in entries if not entry.pinned):
        steps_of(admitted, work)
        if admitted.calling:
            work.note(aside_of, admitted)
        elif admitted.words != ():
            whole_remark(admitted, work)
            lean_of(admitted, work)
