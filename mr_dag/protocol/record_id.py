"""The id of a record or key at fault, which errors report and ``replay`` takes."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from mr_dag.protocol import layouts
from mr_dag.protocol.layouts import Layout


class RecordId(NamedTuple):
    """As text: ``SLOTS:STAGE:TASK:POSITION[:1][+INPUT_DIGEST][@LAYOUTS]``."""

    #: The size of the cluster that the job was planned for, which decided its splits.
    slots: int
    stage: int
    task: int
    position: int
    #: 1 if the job had a cache, which decided its splits too.
    cached: int = 0
    #: ``Plan.input_digest`` of the job that failed. If empty, ``replay`` accepts any input.
    input_digest: str = ""
    #: By stage, the tasks that the master chose instead of the planned ones.
    layouts: Mapping[int, Layout] = {}

    @classmethod
    def parse(cls, record: str) -> Self:
        if not isinstance(record, str):
            raise TypeError(
                f"record must be the str in an error's `record` attribute, such as '2:0:5:1234', "
                f"not the {type(record).__name__} {record!r:.100}"
            )
        prefix, _, layouts_text = record.partition("@")
        numbers, _, input_digest = prefix.partition("+")
        try:
            slots, stage, task, position, *cached = map(int, numbers.split(":", 4))
            stage_layouts = layouts.from_text(layouts_text) if layouts_text else {}
            if slots > 0 and min(stage, task, position) >= 0:
                return cls(slots, stage, task, position, sum(cached), input_digest, stage_layouts)
        except ValueError:
            pass
        raise ValueError(f"{record!r} does not name a record, as '2:0:5:1234' does")

    def __str__(self) -> str:
        numbers = ":".join(map(str, self[: 5 if self.cached else 4]))
        input_digest = f"+{self.input_digest}" if self.input_digest else ""
        return (
            numbers + input_digest + (f"@{layouts.to_text(self.layouts)}" if self.layouts else "")
        )
