"""What a dataset and a job have in common: steps that can be shown, checked and replayed."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from mr_dag.api import actions
from mr_dag.api.arguments import flag
from mr_dag.api.options import Options

if TYPE_CHECKING:
    from mr_dag.api.submit import Action


class Pipeline(ABC):
    def explain(self, client: Any = None, cache: Any = None, cache_options: Any = None) -> str:
        """List the input and describe the stages. This starts no cluster and writes nothing."""
        return actions.explain(
            self._action(), client, Options(cache=cache, cache_options=cache_options)
        )

    def check(self) -> None:
        """Run a sample of the input in several ways. Raise ``UserCodeError`` if they disagree."""
        from mr_dag.api.debug.check import check

        check(self._action())

    def replay(self, record: str, pdb: bool = False) -> None:
        """Run, in this process, just the record or key that an error's ``record`` names."""
        from mr_dag.api.debug.replay import replay

        replay(self._action(), record, flag("pdb", pdb))

    @abstractmethod
    def _action(self) -> Action: ...

    @abstractmethod
    def _steps(self) -> list[str]: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({' > '.join(self._steps())})"

    def _repr_html_(self) -> str:
        from mr_dag.status.notebook import plan_html

        return plan_html("\n".join(self._steps()))
