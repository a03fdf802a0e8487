"""Draws what `gpuwatch run` says on stderr."""

from gpuwatch.cli.gpu_table import drawn_bar
from gpuwatch.cli.output import write
from gpuwatch.cli.screen import Part, Screen
from gpuwatch.diagnosis.companion import Note, Summary
from gpuwatch.text import duration, percent, size

LOG_WIDTH = 1000  # in a log, a note stays on one line for grep
_LEAD: list[Part] = [("gpuwatch: ", "bold yellow")]


def tell(note: Note) -> None:
    screen = Screen(stderr=True, log_width=LOG_WIDTH)
    draw_note(screen, note)
    write("\n", stderr=True)  # the job's progress bar may have left a line open
    screen.show()


def summarise(summary: Summary) -> None:
    screen = Screen(stderr=True, log_width=LOG_WIDTH)
    draw_summary(screen, summary)
    write("\n", stderr=True)
    screen.show()


def draw_note(screen: Screen, note: Note) -> None:
    explanation = f" {note.cause.explanation}" if note.cause else ""
    pointer = " The fix is in the note above." if note.is_repeat else ""
    screen.say((f"{note.summary}.", "bold"), explanation, (pointer, "dim"), lead=_LEAD)
    if note.cause and not note.is_repeat:
        screen.fix(note.cause.fix)


def draw_summary(screen: Screen, summary: Summary) -> None:
    screen.say(f"the job ended after {duration(summary.seconds)}", summary.remark, lead=_LEAD)
    screen.table(
        (
            [
                f"  GPU {use.gpu}",
                drawn_bar(use.utilization),
                percent(use.utilization),
                f"busy over {duration(seconds)}" if use.utilization is not None else "",
                f"peak {size(use.memory_bytes)}" if use.memory_bytes else "allotted" if use.allotted else "",
            ]
            for use, seconds in summary.gpus
        ),
        right=(2,),
    )
    for note in summary.notes:
        draw_note(screen, note)
