import signal
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from damstream.cli.options.listener import plain_listen_options

if TYPE_CHECKING:
    from damstream.http.listener import Listener


@click.command("demo")
@click.option("--stay/--exit", default=None, help="Keep serving the page until Ctrl-C. The default in a terminal.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Another dam, with other faults.")
@plain_listen_options
@click.pass_context
def command(context: click.Context, stay: bool | None, seed: int, listener: "Listener") -> None:
    """Stream a simulated dam with planted faults through `serve`, and show what it finds. Nothing is kept."""
    click.echo("Starting. The first run also compiles the numerical code.")
    from damstream.demo.run import run
    from damstream.http.credentials import new_token
    from damstream.http.identity import Authenticator
    from damstream.service.process import run_until_stopped, start_log

    start_log("error")
    if not (listener.loopback or listener.authenticator.configured):  # it would refuse every request
        listener = replace(listener, authenticator=Authenticator(new_token()))
        click.echo(f"Log in to the page with this token: {listener.authenticator.token}")
    listener = replace(listener, any_port=context.get_parameter_source("listen") != ParameterSource.COMMANDLINE)
    if sys.platform != "win32":  # clean up if the terminal closes
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    run_until_stopped(run(listener, seed, stay=sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay))
