"""The sweeper that runs all sizes and seeds of a family as one job.

Every Hydra program on the machine imports this file, so fieldbound itself loads only in `sweep`.
"""

import io
from contextlib import redirect_stderr

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf
from typing_extensions import override

# The launchers' YAML files request resources with `${fieldbound.if_cpu:DEVICE,THEN,ELSE}`.
OmegaConf.register_new_resolver(
    "fieldbound.if_cpu",
    lambda device, cpu_value, gpu_value: cpu_value if device == "cpu" else gpu_value,
    replace=True,
)


class LadderSweeper(Sweeper):
    """Hydra's entry point to `fieldbound.cli.sweep`."""

    config: DictConfig
    hydra_context: HydraContext

    @override
    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.task_function, self.config = hydra_context, task_function, config

    @override
    def sweep(self, arguments: list[str]) -> bool:
        from fieldbound.cli.sweep import run_sweep
        from fieldbound.cli.train import JobFunction

        assert isinstance(self.task_function, JobFunction)
        overrides = OverridesParser.create(self.hydra_context.config_loader).parse_overrides(
            arguments
        )
        out = self.config.get("out")
        return run_sweep(overrides, out, self.task_function, self._compose_job, self._launch_jobs)

    def _compose_job(self, job: list[str]) -> DictConfig:
        return self.hydra_context.config_loader.load_sweep_config(self.config, job)

    def _launch_jobs(
        self, config: DictConfig, jobs: list[list[str]], function: TaskFunction | None = None
    ) -> list[Exception | None]:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.hydra_context,
            task_function=function or self.task_function,
            config=config,
        )
        errors: list[Exception | None] = []
        for result in launcher.launch(jobs, initial_job_idx=0):
            try:
                # The property prints the failed job's overrides, then raises its exception.
                with redirect_stderr(io.StringIO()):
                    _ = result.return_value
                errors.append(None)
            except Exception as error:
                errors.append(error)
        return errors
