"""The `damstream` command. Each subcommand is the `command` of the module with its name."""

import atexit
import gc
import os
from importlib import import_module

import click

from damstream.cli.stray_urls import refuse_stray_urls
from damstream.errors import InputError, Unreachable

# Listed here so that `--help` imports none of them.
COMMANDS = {
    "demo": "Stream a simulated dam with planted faults.",
    "init": "Draft a site file from data.",
    "check": "Say what is understood of a site file and its data.",
    "replay": "Run a record through the engine as if live.",
    "predict": "Give expected values for loads of your choice.",
    "regions": "Partition a record, compare the methods and draw the map.",
    "serve": "Run the service in one process, with no servers.",
    "worker": "Run the service on Kafka and Redis.",
    "gateway": "Carry readings from MQTT, HTTP and logger files into Kafka.",
    "send": "Feed files to a running service.",
    "configure": "Put a changed site file in force in a running service.",
    "alarms": "List alarms, act on them, test their delivery and export the audit trail.",
    "credentials": "Say who may read, send and operate.",
    "plan": "Send planned loads for the outlook.",
    "report": "Write the HTML report for a period.",
    "export": "Write the readings to CSV, xlsx or Parquet.",
    "retire": "Stop watching a site, and keep its record.",
    "backup": "Save a site's state and archive to a file.",
    "restore": "Load a site's state and archive from a backup.",
    "rebuild": "Make a site's lost or damaged state again from the archive.",
    "simulate": "Write a simulated dam's site file and readings.",
}


def _set_up_process() -> None:
    """Before a command's module, and with it NumPy, is imported."""
    # The fits' matrices are small, so more threads only wait for one another. On a busy machine they wait for long.
    # The refresh process inherits this, and so leaves scoring a core of its own.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # The libraries' objects last until the end. Searching them for cycles, as they are imported and again on the way
    # out, would take much of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


class _BadInputExit(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _set_up_process()
        refuse_stray_urls(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInputExit(str(error)) from error
        except Unreachable as error:
            raise click.ClickException(str(error)) from error
        except Exception as error:
            from damstream.state import DamagedState  # only now, as it loads NumPy

            if isinstance(error, DamagedState):
                raise _BadInputExit(str(error)) from error
            raise


@click.group(cls=_Commands)
@click.version_option(package_name="damstream")
def main() -> None:
    """Forecasts and alarms for a dam's monitoring instruments."""
