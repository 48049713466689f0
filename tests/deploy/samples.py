"""The files under test."""

import tomllib

from rig.paths import REPOSITORY

DEPLOY = REPOSITORY / "deploy"


def port_of(folder: str, key: str) -> int:
    """The port of an address in the sample configuration of `compose` or `kubernetes`."""
    config = tomllib.loads((DEPLOY / folder / "config/sitewarden.toml").read_text())
    return int(config[key].rpartition(":")[2])
