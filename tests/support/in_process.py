"""The gpu-runbooks command in the test's own process, which is far quicker than `commands.cli`."""

import json

from typer.testing import CliRunner

from gpu_runbooks.cli.app import app


def invoke(*arguments, stdin=None, env=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, env=env, catch_exceptions=False)


def status_and_json(*arguments):
    done = invoke(*arguments, "--json")
    return done.exit_code, json.loads(done.stdout)


def command(*arguments, status=0):
    """The JSON document of a command that must exit with that status."""
    done = invoke(*arguments, "--json")
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)
