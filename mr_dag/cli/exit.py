"""How a command reports an error or a signal: what it prints, and its exit code."""

import json
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import click

from mr_dag import errors
from mr_dag.cli.masking import mask_output

#: The first that fits. 2 is also Click's, for a wrong command line.
EXIT_CODES = {
    errors.UserCodeError: 1,
    errors.UnknownJob: 2,
    errors.InputError: 3,
    errors.OutputError: 4,
    errors.ClusterError: 5,
    errors.JobCancelled: 6,
}


class Signalled(KeyboardInterrupt):
    """SIGINT or SIGTERM. A running job takes it as it takes Ctrl-C, and cancels itself."""


class Interrupted(errors.Error):
    """The command was stopped. Only ``run`` and ``streaming`` take their job with them."""


_STATES = {errors.JobCancelled: "cancelled", Interrupted: "interrupted"}


def _interrupt(number: int, frame: object) -> NoReturn:
    raise Signalled(number)


class ErrorReporter:
    def __init__(
        self,
        as_json: bool,
        replay_command: Callable[[str], str] | None = None,
        secrets: tuple[str, ...] = (),
    ) -> None:
        from mr_dag.master.masking import Masker

        self.masker = Masker(secrets)
        self._secrets = secrets
        self.as_json = as_json
        self._replay_command = replay_command

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Turn the errors and signals of the block into a few lines and an exit code."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt)
        try:
            # What the user's code prints must not mix with the JSON.
            with (
                mask_output(self._secrets, self.masker),
                redirect_stdout(sys.stderr if self.as_json else sys.stdout),
            ):
                yield
        except errors.Error as error:
            self.fail(error)
        except Signalled as stop:
            number = signal.Signals(stop.args[0])
            self.fail(Interrupted(f"stopped by {number.name}"), 128 + number)
        except click.UsageError as error:
            message = self.masker.text(error.format_message())
            raise click.UsageError(message, error.ctx) from None
        except Exception:
            if not self._secrets:
                raise
            click.echo(self.masker.text(traceback.format_exc()), err=True, nl=False)
            sys.exit(1)
        except SystemExit as stop:
            if isinstance(stop.code, str):
                stop.code = self.masker.text(stop.code)
            raise

    def fail(self, error: errors.Error, code: int | None = None) -> NoReturn:
        from mr_dag.status.text import plain

        replay = None
        if error.record and self._replay_command:
            replay = self.masker.text(self._replay_command(error.record))
        message, trace = map(self.masker.text, (str(error), error.remote_traceback))
        lines = [f"{type(error).__name__}: {message}"]
        if replay:
            lines.append(f"To run just this record (add --pdb to debug it):\n  {replay}")
        if trace:
            lines.append(trace.rstrip())
        click.echo(plain("\n".join(lines)), err=True)
        if self.as_json:
            answer = {
                "state": _STATES.get(type(error), "failed"),
                "error": type(error).__name__,
                "message": message,
                "traceback": trace,
                "record": error.record or None,
                "replay": replay,
            }
            print_json(answer)
        sys.exit(code or exit_code(type(error)))


def exit_code(error: type[errors.Error]) -> int:
    return next((code for kind, code in EXIT_CODES.items() if issubclass(error, kind)), 1)


def print_json(value: Any) -> None:
    """One line of ASCII. NaN and infinity, which JSON lacks, become null."""
    import msgspec

    text = json.dumps(msgspec.to_builtins(value))
    click.echo(json.dumps(json.loads(text, parse_constant=lambda name: None)))
