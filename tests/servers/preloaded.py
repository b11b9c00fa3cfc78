"""Imported once by the process that services are forked from. Nothing here may start a thread, as polars does."""

import gc

import tests.servers.forked  # noqa: F401
from damstream.service.warm_up import warm_up

warm_up()
gc.freeze()  # or each fork's first collection would copy every page
