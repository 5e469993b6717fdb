"""The command-line entry point. Subcommands import numerical libraries lazily."""

import atexit
import gc
import logging
import os
import sys

import click

from qqcover.cli import data, setup, studies
from qqcover.errors import InputError, RunError, make_printable
from qqcover.report.escaping import escape_control_characters
from qqcover.version import __version__


@click.group(
    commands=[
        *(data.check, data.directions),
        *(studies.run_study, studies.write_study_report, studies.replay_dataset),
        *(setup.init_study, setup.list_choices),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, message="qqcover %(version)s")
def app() -> None:
    """Measure how Q-Q plot bands behave, and draw one that holds its level."""


class _EscapingFormatter(logging.Formatter):
    """A log formatter that escapes the control characters of users' labels and paths."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


def main() -> None:
    """Run the command, and exit with status 0 on success, 2 for invalid input and 1 otherwise."""
    logger = logging.getLogger("qqcover")
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The matrices are small, and idle BLAS threads slow start-up and the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Dask would log a traceback for each attempt to reach a lost scheduler.
    logging.getLogger("distributed.client").disabled = True
    # At the default threshold, garbage collection takes a quarter of a short command's time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    try:
        status = app(standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = 130  # the shell's status for SIGINT
    except InputError as error:
        status = _report_error(error, 2)
    except (RunError, OSError, MemoryError) as error:
        status = _report_error(error, 1)
    sys.exit(status)


def _report_error(error: Exception, status: int) -> int:
    print(f"Error: {make_printable(str(error) or repr(error))}", file=sys.stderr)
    return status
