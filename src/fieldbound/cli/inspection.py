"""`--cfg` and `--info`, which print a command's config instead of running it."""

import logging
from dataclasses import replace

import yaml  # type: ignore[import-untyped]
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from fieldbound.cli.config import compose_config, open_hydra
from fieldbound.cli.flags import Flags
from fieldbound.cli.quoting import quote_paths
from fieldbound.cli.sweep import group_jobs
from fieldbound.errors import InputError


def print_config(command: str, flags: Flags) -> None:
    """Print what `flags.cfg` or `flags.info` selects. A sweep prints a YAML document per job."""
    with open_hydra(flags.config_directory) as hydra:
        jobs = [flags.overrides]
        if command == "train":
            parser = OverridesParser.create(hydra.config_loader)
            studies = group_jobs(parser.parse_overrides(quote_paths(flags.overrides)))
            output = [item for item in flags.overrides if item.startswith("out=")]
            jobs = [[*job, *output] for study in studies.values() for job in study]
        configs = [compose_config(hydra, command, replace(flags, overrides=job)) for job in jobs]
        if flags.info is None:
            print("---\n".join(_format_config(config, flags) for config in configs), end="")
            return
        overrides = [*configs[0].hydra.overrides.hydra, *configs[0].hydra.overrides.task]
        # Hydra prints through the root logger, and leaves it at the DEBUG level.
        level, handlers = logging.root.level, logging.root.handlers.copy()
        try:
            hydra.show_info(flags.info, flags.config_name or command, overrides, RunMode.RUN)
        finally:
            logging.root.setLevel(level)
            logging.root.handlers = handlers


def _format_config(config: DictConfig, flags: Flags) -> str:
    # A launcher sets these, and other keys of `hydra` refer to them.
    config.hydra.job.num, config.hydra.runtime.output_dir = 0, "."
    HydraConfig.instance().set_config(config)  # for `${hydra:...}` interpolations
    values = OmegaConf.to_container(config, resolve=flags.resolve, enum_to_str=True)
    assert isinstance(values, dict)
    if flags.cfg == "job":
        del values["hydra"]
    elif flags.cfg == "hydra":
        values = {"hydra": values["hydra"]}
    selection = values
    for key in flags.package.split(".") if flags.package else ():
        if not isinstance(selection, dict) or key not in selection:
            raise InputError(f"--package {flags.package} is not a key of --cfg {flags.cfg}")
        selection = selection[key]
    return yaml.safe_dump(selection, sort_keys=False, allow_unicode=True).removesuffix("...\n")
