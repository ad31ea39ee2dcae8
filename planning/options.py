"""The options of a run. This one model gives the flags, their help and Prefect's form."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

SCHEDULING_OPTIONS = ("only", "exclude", "jobs", "timeout", "direct", "force", "cache_dir")
"""These change no model's result. A change to any other option makes every output stale."""


class Options(BaseModel):
    """How to optimize, verify and schedule the models of a run."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    passes: str | None = None
    """Run these instead of the default recipe: `A,B:key=value`."""
    enable: tuple[str, ...] = ()
    """Passes and rules to switch on."""
    disable: tuple[str, ...] = ()
    """Passes and rules to switch off."""

    verify: bool = True
    """Run source and result in onnxruntime and compare them before publishing."""
    strict: bool = False
    """Fail a model that could not be verified."""
    rtol: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Largest error, as a share of an output's largest magnitude. The default suits its type."""
    atol: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Absolute error that is allowed on top of that."""
    seed: int = Field(0, ge=0)
    """Seed of synthesized samples and of random operators."""
    provider: str = "CPUExecutionProvider"
    """The onnxruntime execution provider that verifies."""

    only: tuple[str, ...] = ()
    """Take only the models whose relative path matches one of these globs."""
    exclude: tuple[str, ...] = ()
    """Leave out the models whose relative path matches one of these globs."""
    jobs: int | None = Field(None, ge=1)
    """Models to build at once. The default is one for each core."""
    timeout: float = Field(3600, gt=0, allow_inf_nan=False)
    """Seconds after which a model fails."""
    direct: bool = False
    """Run without Prefect and its pass cache. The output is the same."""
    force: bool = False
    """Build even the models that are up to date."""
    cache_dir: Path | None = None
    """The folder of the cache. The default is under GRAPHMILL_HOME."""
