"""Commands as an operator types them, run in this process to spare their start-up."""

import csv
import io

from click.testing import CliRunner

from damstream.cli import main


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout if status == 0 else result.stderr


def refused(*arguments):
    return run(*arguments, status=2)


def table(*arguments):
    return list(csv.DictReader(io.StringIO(run(*arguments))))
