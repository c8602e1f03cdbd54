"""What a corpus job says once its first unit is done: how long it will take, and what would make it quicker."""

from typing import NamedTuple

from pipeline.support import console


class Timing(NamedTuple):
    """Of one unit, as its worker measured it. Loading the run is left out."""

    seconds: float
    encoder_seconds: float
    int8_gain: float | None  # How many times as fast an export's encoder is there. None unless torch ran on the CPU.


def describe(timing: Timing, units: float, workers: int | None, layers: int, run: str) -> str:
    """For work that is `units` times that unit's. A cluster's number of `workers` isn't known."""
    scale = units / (workers or 1)

    def duration(encoder_gain: float) -> str:
        saved = timing.encoder_seconds * (1 - 1 / encoder_gain)
        return _roughly(scale * (timing.seconds - saved))

    on = console.counted(workers, "worker") if workers else "one worker, which the cluster's workers share"
    lines = [f"Going by its first unit, this job will take about {duration(1)} on {on}."]
    if timing.int8_gain:
        export = console.command("export", "--run", run, "--int8")
        lines.append(f"An export would take about {duration(timing.int8_gain)}: {export}, and then --backend onnx.")
    if timing.int8_gain and layers > 1:  # The default students have one layer.
        student = duration(timing.int8_gain * layers)
        lines.append(f"An exported student would take about {student}: see {console.command('distill', '--help')}.")
    return "\n".join(lines)


def _roughly(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if seconds >= 3 * length:
            return console.counted(round(seconds / length), unit)
    return console.counted(max(round(seconds), 1), "second")
