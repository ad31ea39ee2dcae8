"""Comparing two model files."""

from collections.abc import Iterable
from pathlib import Path

from graphmill.api.zoo import AnyPath
from graphmill.planning.errors import UsageError
from graphmill.planning.options import IMPORT_OPTIONS, Options, override
from graphmill.planning.results import Status, Verification
from graphmill.planning.sources import require_libraries


def verify(
    original: AnyPath,
    candidate: AnyPath,
    options: Options | None = None,
    *,
    samples: AnyPath | Iterable[AnyPath] = (),
    **overrides: object,
) -> Verification:
    """Check that the candidate computes what the original does, as `graphmill verify` does.

    `samples` are .npz files or folders of them; the default is the original's `NAME.inputs`.
    Models and samples may be URLs. The models run in a process of their own.
    Raises UsageError if the request itself is wrong.
    """
    from graphmill.pipeline.obtaining import obtain_model, obtain_own_samples, obtain_samples
    from graphmill.pipeline.pool import WorkerDied, run_isolated

    options = override(options, overrides)
    require_libraries(options)
    models = obtain_model(original, options), obtain_model(candidate, options)
    samples = samples or options.samples or ()
    paths = samples if isinstance(samples, Iterable) and not isinstance(samples, str) else [samples]
    files = [file for path in paths for file in obtain_samples(path, options)]
    files = files or list(obtain_own_samples(original, options))
    try:
        return run_isolated(_compare, *models, files, options, timeout=options.timeout)
    except WorkerDied as error:
        return Verification(status=Status.FAILED, reason=str(error))


def _compare(
    original: Path, candidate: Path, samples: Iterable[Path], options: Options
) -> Verification:
    from graphmill.formats.import_options import ImportOptions
    from graphmill.ir import ModelError
    from graphmill.pipeline.pool import count_cores
    from graphmill.runtime import verification
    from graphmill.runtime.errors import LibraryError, ProviderError
    from graphmill.runtime.libraries import using_libraries

    settings = verification.Settings(
        rtol=options.rtol,
        atol=options.atol,
        seed=options.seed,
        provider=options.provider,
        threads=count_cores(),
        reading=ImportOptions(**options.model_dump(include=set(IMPORT_OPTIONS))),
    )
    try:
        with using_libraries(options.custom_ops_library):
            verdict = verification.verify(original, candidate, settings, samples=list(samples))
    except (LibraryError, ProviderError) as error:
        raise UsageError(str(error)) from None
    except ModelError as error:
        return Verification(status=Status.FAILED, reason=str(error))
    statuses = {
        verification.Outcome.EQUAL: Status.VERIFIED,
        verification.Outcome.NOT_COMPARED: Status.UNVERIFIED,
        verification.Outcome.DIFFERENT: Status.FAILED,
    }
    return Verification(
        status=statuses[verdict.outcome],
        reason=verdict.reason,
        warnings=verdict.warnings,
        errors=verdict.errors,
        max_error=verdict.max_error,
    )
