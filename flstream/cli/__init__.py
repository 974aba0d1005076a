"""The `flstream` command. Each command imports what it needs when it runs, so that all start quickly."""

import logging
import sys
from typing import Annotated

import typer

from flstream.cli import describe, offline, serve, subscribe
from flstream.console import start_logging
from flstream.errors import FlstreamError
from flstream.registry import TRAINERS, find, registered

log = logging.getLogger(__name__)


def _options(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log details and tracebacks.")] = False,
) -> None:
    """Real-time recognition on webcams, RTSP feeds and video files."""
    start_logging(verbose)


def _application(with_trainers: bool) -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in (
        serve.demo,
        serve.run,
        subscribe.subscribe,
        offline.predict,
        offline.bench,
        describe.check,
        describe.plugins,
    ):
        app.command()(command)
    app.command("eval")(offline.evaluate)
    train = typer.Typer(help="Train a model from labelled pictures.", no_args_is_help=True)
    app.add_typer(train, name="train")
    for name in registered(TRAINERS) if with_trainers else ():
        train.command(name)(find(TRAINERS, name))
    return app


def main() -> None:
    start_logging(verbose=False)
    try:
        _application(with_trainers="train" in sys.argv[1:3])(prog_name="flstream")
    except Exception as error:
        if isinstance(error, FlstreamError):
            log.error("%s", error)
        else:
            log.error("unexpected %r; `flstream --verbose ...` shows where", error)
        log.debug("raised here", exc_info=True)
        sys.exit(1)
