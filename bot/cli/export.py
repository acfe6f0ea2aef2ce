"""`touchline runs export`: print a thread's first run as a case."""

import os
import sys
from pathlib import Path

from bot.cases.export import export_case
from bot.cli.data import with_database
from bot.cli.runs import find
from bot.config.load import load_config
from bot.config.settings import load_settings
from bot.errors import SetupError
from bot.reports.logs import reading
from bot.storage.database import Database
from bot.storage.threads import ThreadStore
from pipelines.tools.results import Secrets


def main(config_path: Path | None, name: str) -> None:
    config, folder = load_config(config_path)
    credentials = load_settings(folder).credentials()
    secrets = Secrets([*credentials, *(os.environ.get(variable, "") for variable in config.variables_used())])

    async def export(database: Database) -> str:
        thread = await find(database, name)
        with reading(thread):
            case = export_case(config, thread, await ThreadStore(database).events(thread), secrets)
        if not case:
            raise SetupError(f"{thread} has nothing to export: it has had no run, or its request was deleted.")
        return case

    sys.stdout.buffer.write(with_database(config_path, export).encode())  # TOML is UTF-8, whatever the terminal's is.
