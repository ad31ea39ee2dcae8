"""One job from its source file to its published output."""

import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from graphmill.formats.onnx import data_files, write_model
from graphmill.formats.reading import source_data_files
from graphmill.ir import Graph, ModelError
from graphmill.passes import PassContext
from graphmill.pipeline.child import report
from graphmill.pipeline.evidence import Evidence
from graphmill.pipeline.failures import explain_bug, explain_os_error, forget_evidence, one_line
from graphmill.pipeline.limits import check_latency, check_size
from graphmill.pipeline.ports import ports_of
from graphmill.pipeline.provenance import provenance, stamp
from graphmill.pipeline.recipe import Recipe, make_recipe
from graphmill.pipeline.safety_net import SafetyNet
from graphmill.pipeline.source import Source
from graphmill.pipeline.stages import Runner, settings_of
from graphmill.pipeline.survey import survey
from graphmill.planning import publishing
from graphmill.planning.code import code_digest
from graphmill.planning.data_names import data_file_names
from graphmill.planning.errors import PublishError, UsageError
from graphmill.planning.job import Job
from graphmill.planning.remote.downloads import fetch
from graphmill.planning.remote.retries import Transfer, transfer_directly
from graphmill.planning.results import ModelResult, Status
from graphmill.reports.activations import reportable_activations
from graphmill.runtime.libraries import using_libraries
from graphmill.runtime.timing import Timing
from graphmill.runtime.verification import Reference, Verdict, check_file, open_reference


class Build:
    """Fills its result as it goes, so that a failed model still shows how far it came."""

    def __init__(
        self,
        job: Job,
        threads: int,
        reference_cache: Path | None = None,
        transfer: Transfer = transfer_directly,
    ) -> None:
        """`reference_cache` is the folder that keeps the outputs of sources."""
        self.result = ModelResult(name=job.name, status=Status.FAILED)
        self._job = job
        self._threads = threads
        self._transfer = transfer
        self._reference_cache = reference_cache
        self._reference: Reference | None = None
        self._digests: dict[Path, str] = {}
        self._data: list[str] = []
        """The names of the data files of the model that was written last."""
        self._stamp: dict[str, str] = {}
        self._start = time.perf_counter()

    def run(self, make_runner: Callable[[Source, PassContext, Path], Runner]) -> ModelResult:
        """`make_runner` also gets a scratch folder, which goes even if this process is killed."""
        try:
            forget_evidence(self._job)
            with using_libraries(self._job.libraries):
                self._run(make_runner)
        except (ModelError, PublishError, UsageError) as error:
            self._fail(one_line(str(error)))
        except OSError as error:
            self._fail(explain_os_error(error))
        except MemoryError:
            self._fail("out of memory; try fewer --jobs")
        except Exception as error:
            self._fail(explain_bug(self._job, error))
        self.result.seconds = time.perf_counter() - self._start
        self._reference = None
        return self.result

    def _run(self, make_runner: Callable[[Source, PassContext, Path], Runner]) -> None:
        job, result = self._job, self.result
        if job.remote:
            report("fetch")
            self._transfer("fetch", lambda: fetch(job, source_data_files))
        report("import")
        source = Source(job)
        found = survey(source, job.options)
        result.bytes_before, result.interface_before = source.size, found.ports
        context = PassContext(model_name=str(PurePosixPath(job.name).with_suffix("")))
        with publishing.staging(job) as staged:
            scratch = staged.with_name(".scratch")
            runner = make_runner(source, context, scratch)
            optimized = scratch / "float" / staged.name if job.options.precision else staged

            def examine(recipe: Recipe) -> Verdict | None:
                report("serialize")
                self._stamp = self._stamp or provenance(job, source)
                if job.options.precision:
                    runner.bookmark()
                runner.export(lambda model: self._serialize(model, optimized))
                if not job.options.verify:
                    return None
                report("verify")
                return runner.perform("verify", lambda: self._verify(source, optimized, recipe))

            net = SafetyNet(runner, examine, Evidence(job))
            net.build(found.options, result, alone=job.alone)
            found.complete(result)
            if job.options.precision:
                self._lower_precision(runner, optimized, staged)
            result.source_digest = source.files[source.path.name].digest
            result.interface_after = ports_of(staged)
            self._check_limits(runner, source, staged)
            report("publish")
            data = self._data
            result.seconds = time.perf_counter() - self._start
            perform = self._transfer if job.destination_url else runner.perform
            perform(
                "upload" if job.destination_url else "publish",
                lambda: publishing.publish(job, staged, data, source.files, result, self._digests),
            )

    def _lower_precision(self, runner: Runner, optimized: Path, staged: Path) -> None:
        from graphmill.pipeline.precision import Materials, lower_precision
        from graphmill.runtime.samples.calibration import stored_in

        self._reference = None
        materials = Materials(
            float_model=optimized,
            write=lambda model: self._serialize(model, staged),
            calibration=stored_in(self._job.calibration),
            inputs=stored_in(self._job.samples),
            threads=self._threads,
        )
        lower_precision(runner, self._job.options, materials, self.result)

    def _serialize(self, model: Graph, staged: Path) -> Path:
        stamp(model, self._stamp)
        names = data_file_names(self._job, data_files(model))
        files = write_model(model, staged, rename=names, digests=self._digests)
        self.result.bytes_after = sum(path.stat().st_size for path in files)
        self.result.activations = reportable_activations(model)
        self._data = [path.relative_to(staged.parent).as_posix() for path in files[:-1]]
        return staged

    def _check_limits(self, runner: Runner, source: Source, staged: Path) -> None:
        options = self._job.options

        def measure(with_source: bool) -> Timing:
            reference = self._open_reference(source, make_recipe(options, alone=self._job.alone))
            return reference.time(staged, with_source=with_source)

        if options.max_size:
            check_size(options.max_size, self.result)
        if limit := options.max_latency:
            report("measure")
            runner.perform("measure", lambda: check_latency(limit, measure, self.result))

    def _verify(self, source: Source, staged: Path, recipe: Recipe) -> Verdict:
        return check_file(self._open_reference(source, recipe), staged)

    def _open_reference(self, source: Source, recipe: Recipe) -> Reference:
        job = self._job
        self._reference = self._reference or open_reference(
            job.source,
            settings_of(job.options, self._threads),
            samples=job.samples,
            cache=self._reference_cache,
            source_digest=f"{source.digest} {code_digest()}",  # The code makes the samples.
            relation=recipe.relation(),
        )
        return self._reference

    def _fail(self, reason: str) -> None:
        self.result.status, self.result.reason = Status.FAILED, reason
