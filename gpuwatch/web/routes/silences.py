"""Adds, lists and removes silences. An ordinary user's reach only their own jobs."""

import logging
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from gpuwatch.alerts.alert import moment
from gpuwatch.alerts.silences import Silence
from gpuwatch.config.values import parse_duration
from gpuwatch.errors import UserError
from gpuwatch.kinds import Kind
from gpuwatch.sampling.inspection import user_name
from gpuwatch.text import printable
from gpuwatch.web.access import Asker
from gpuwatch.web.board import Board
from gpuwatch.web.routes.common import Current, problems

log = logging.getLogger(__name__)

LONGEST_DAYS, LONGEST_DAYS_FOR_A_USER = 366, 30

router = APIRouter(prefix="/api/v1/silences", tags=["silences"])

Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(printable)]


class NewSilence(BaseModel):
    """Give at least one of `job`, `user`, `gpu` and `kind`, and either `ends_at` or `duration`."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)

    comment: Annotated[str, Field(min_length=1, max_length=500), AfterValidator(printable)]
    job: Name | None = None
    user: Name | None = None
    gpu: Annotated[int, Field(ge=0, le=1023)] | None = None
    kind: Kind | None = None
    ends_at: AwareDatetime | None = None
    duration: Annotated[str | float | None, Field(examples=["4h"])] = None
    author: Annotated[Name | None, Field(description="On the Unix socket, the caller's name is used.")] = None

    @model_validator(mode="after")
    def _is_complete(self) -> "NewSilence":
        if all(matcher is None for matcher in (self.job, self.user, self.gpu, self.kind)):
            raise ValueError("give a job, a user, a gpu or a kind")
        if (self.ends_at is None) == (self.duration is None):
            raise ValueError("give either ends_at or duration")
        if self.duration is not None:
            parse_duration(self.duration)
        return self


@dataclass(frozen=True, slots=True)
class SilenceList:
    silences: list[Silence]


@router.get("")
async def list_silences(board: Current) -> SilenceList:
    """Those that have not ended."""
    return SilenceList(board.silences.active(board.wall()))


@router.post("", status_code=201, responses=problems(400, 409, 415))
def add_silence(new: NewSilence, board: Current, caller: Asker) -> Silence:
    """Stops messages about the matching alerts, from now until it ends."""
    now = board.wall()
    end = new.ends_at.timestamp() if new.ends_at else now + parse_duration(new.duration)
    days = LONGEST_DAYS if caller.is_admin else LONGEST_DAYS_FOR_A_USER
    if not now + 1 <= end <= now + days * 86400:
        raise HTTPException(422, f"your silence must end in the future, and within {days} days")
    owner_uid = None if caller.is_admin else caller.uid
    if owner_uid is not None:
        _refuse_others(new, owner_uid, board)
    silence = Silence(
        created_at=moment(now),
        ends_at=moment(end),
        comment=new.comment,
        author=(new.author or "api") if caller.uid is None else user_name(caller.uid),
        job=new.job,
        user=new.user if owner_uid is None else user_name(owner_uid),
        gpu=new.gpu,
        kind=new.kind,
        owner_uid=owner_uid,
    )
    try:
        board.silences.add(silence)
    except UserError as error:
        raise HTTPException(409, str(error)) from None
    log.info("%s silenced %s until %s: %s", silence.author, silence.matchers, silence.ends_at, silence.comment)
    return silence


@router.delete("/{silence_id}", status_code=204, responses=problems(404))
def remove_silence(silence_id: str, board: Current, caller: Asker) -> None:
    """Ends a silence now."""
    found = [silence for silence in board.silences.active(board.wall()) if silence.id == silence_id]
    if not found:
        raise HTTPException(404, "no silence has this id; it may have ended")
    if not caller.is_admin and found[0].owner_uid != caller.uid:
        raise HTTPException(403, f"that silence is {found[0].author}'s; only they or root can remove it")
    board.silences.remove(silence_id)
    log.info("the silence of %s was removed", found[0].matchers)


def _refuse_others(new: NewSilence, uid: int, board: Board) -> None:
    box = board.box
    job = box.jobs.get(new.job) if box and new.job else None
    if new.user not in (None, user_name(uid)) or (job and job.profile.main.process.uid != uid):
        raise HTTPException(403, "you can silence only your own jobs; root can silence any")
    if new.kind in ("gpu_fault", "monitor_blind"):
        raise HTTPException(403, f"{new.kind} is about no job, so only root can silence it")
