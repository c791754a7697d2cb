"""In the client: digest the code of each stage of a plan, and say what has changed in it."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from mr_dag.cache import outputs
from mr_dag.cache.reuse import StageCode
from mr_dag.cache.store import Store
from mr_dag.errors import UserCodeError
from mr_dag.nodes import name_of
from mr_dag.operators.broadcast_join import BroadcastJoinInput
from mr_dag.operators.fan_out import FanOutOutput
from mr_dag.operators.source_sink import SinkOutput, SourceInput
from mr_dag.output.base import Destination
from mr_dag.plan.explain import stage_name
from mr_dag.plan.stages import Plan, StageBuilder
from mr_dag.shipping.identity import digest_of, identity_of
from mr_dag.shipping.state.process_settings import ProcessSettings, TaskSettings
from mr_dag.task.failures import clean
from mr_dag.task.program import NoInput, Stage, Step

NEW_INPUT = "the input is new or has changed"
#: How many versions of the code of one shape of stage are noted.
_REMEMBERED = 32
#: Something that a stage's output depends on, under the words that name it to the user.
Part = tuple[str, Any]


class PlanCode:
    """Building one only reads the cache."""

    def __init__(
        self, plan: Plan, destinations: Mapping[str, Destination], store: Store, engine: str
    ) -> None:
        """``engine`` is a digest of mr_dag's own source."""
        #: By stage and branch.
        self.code: dict[tuple[int, int], StageCode] = {}
        self.memoized: list[Any] = []
        self._store = store
        self._notes: dict[str, list[list[str]]] = {}
        settings = ProcessSettings.here({}, set()).identity(), TaskSettings.here().identity()
        common = [
            ("mr_dag or Python", (engine, sys.version_info[:2])),
            ("the time zone, locale or number settings", settings),
        ]
        for number, (builder, whole) in enumerate(zip(plan.builders, plan.stages, strict=True)):
            for branch, (own, stage) in enumerate(
                zip(builder.flattened(), whole.branches, strict=True)
            ):
                if _is_worth_keeping(stage, own, destinations):
                    shape = f"{type(stage.input).__name__} {type(stage.output).__name__}"
                    parts = [*common, *_parts(stage, destinations)]
                    self.code[number, branch] = self._digested(shape, own, parts)

    def save(self) -> None:
        """Note the code of this run, for the next to compare its own with."""
        self._store.prepare()
        for key, digests in self._notes.items():
            self._store.note_code(key, digests)

    def _digested(self, shape: str, builder: StageBuilder, parts: list[Part]) -> StageCode:
        name, identities = clean(stage_name(builder)), []
        for words, part in parts:
            try:
                identities.append(identity_of(part))
            except UserCodeError:  # A local job may hold a connection or a lock.
                return StageCode(name, "", f"{words} holds something that cannot be compared")
        digests = [identity.digest for identity in identities]
        reason = self._reason(shape, [words for words, _ in parts], digests)
        self.memoized += [function for identity in identities for function in identity.memoized]
        functions = [
            i for i, (_, part) in zip(identities, parts, strict=True) if isinstance(part, Step)
        ]
        names = sorted({text for identity in functions for text in identity.names})
        variables = sorted({text for identity in identities for text in identity.variables})
        return StageCode(
            name, digest_of(digests), reason, builder.tasks, tuple(names), tuple(variables)
        )

    def _reason(self, shape: str, names: list[str], digests: list[str]) -> str:
        """How the code differs from the closest that earlier runs had. Jobs may share a shape."""
        key = digest_of((shape, names))
        recent = self._store.recent_code(key)
        others = (earlier for earlier in self._notes.get(key, recent) if earlier != digests)
        self._notes[key] = [digests, *others][:_REMEMBERED]
        changes = (
            [name for name, then, now in zip(names, earlier, digests, strict=False) if then != now]
            for earlier in recent
        )
        if (fewest := min(changes, key=len, default=None)) is None:
            return "the stage is new"
        return f"{fewest[0]} changed" if fewest else NEW_INPUT


def _is_worth_keeping(
    stage: Stage, builder: StageBuilder, sinks: Mapping[str, Destination]
) -> bool:
    """Not if it only moves rows about, or writes them to a sink that has no files to copy."""
    if type(output := stage.output) not in outputs.KEPT or isinstance(stage.input, NoInput):
        return False
    if isinstance(output, SinkOutput) and sinks[output.name].encoding() is None:
        return False
    return not any(split.persisted for split in builder.splits)


def _parts(stage: Stage, destinations: Mapping[str, Destination]) -> Iterator[Part]:
    input, output, steps = stage.input, outputs.without_sizes(stage.output), list(stage.steps)
    if isinstance(input, SourceInput):
        yield "the source's options", input.reader.options()
        yield "the fields that the job reads", input.selection and input.selection.fields
    elif isinstance(input, BroadcastJoinInput):
        yield "the stage's first step", replace(input, last_task=0)
    else:
        yield "the stage's first step", input
    if isinstance(output, FanOutOutput):
        steps += [step for fork in output.forks for step in fork]
        output = [len(fork) for fork in output.forks]
    for step in steps:
        role = step.role if step.role in ("mapper", "reducer") else f"{step.role} function"
        calls = type(step.calls)(batch_size=step.calls.batch_size)
        yield f"the {role} `{name_of(step.function)}`", step._replace(calls=calls)
    for name in (f.name for f in fields(output)) if is_dataclass(output) else ():
        if callable(function := getattr(output, name)):
            yield f"the {name} `{name_of(function)}`", Step("map", function)
    yield "the stage's last step", output
    if isinstance(output, SinkOutput):
        yield "the output's format", destinations[output.name].encoding()
