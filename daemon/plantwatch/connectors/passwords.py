"""Passwords come from a file or the environment, never from the config."""

import os
from pathlib import Path

from plantwatch.values.errors import UserError, at


def read_password(file: Path | None, variable: str | None) -> str | None:
    """The value of `password_file` or `password_env`, or None if neither is given."""
    if file and variable:
        raise UserError('give "password_file" or "password_env", not both')
    if file:
        with at(f"password_file {file}"):
            try:
                return file.read_text(encoding="utf-8-sig").rstrip("\r\n")
            except UnicodeDecodeError:
                raise UserError("is not UTF-8 text; save it as UTF-8") from None
    if variable and variable not in os.environ:
        # The name is not quoted, since a common slip is to write the password itself here.
        raise UserError("password_env must name an environment variable that is set")
    return os.environ[variable] if variable else None
