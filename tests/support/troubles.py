"""A plug-in whose passes go wrong in every way that a real one can."""

import ctypes
import os
import shutil
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from graphmill.ir import ModelError, Node
from graphmill.passes import ModelPass, PassProperty, register


@register
@dataclass(kw_only=True)
class Misbehave(ModelPass):
    """Do what the graph's name says."""

    marker: str = ""
    """A file to create before hanging."""

    def run_on_model(self, model):
        match model.name:
            case "segfault":
                ctypes.string_at(0)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                if self.marker:
                    Path(self.marker).touch()
                ctypes.PyDLL(None).sleep(600)  # This holds the GIL.
            case "bug":
                raise KeyError("oops")
            case "refused":
                raise ModelError("this model is refused")
            case "full":
                raise OSError(28, os.strerror(28), "weights")
            case "wrong":
                last = model.nodes()[-1]
                model.insert(negated := Node(model, "Neg", last.inputs[:1], outputs=["n"]), last)
                model.replace(last, negated.outputs, by=self)
                return True
        print("a pass may print")
        return False


@register
@dataclass(kw_only=True)
class Stamp(ModelPass):
    """Put a text into the model's metadata."""

    text: str = ""

    def run_on_model(self, model):
        model.header.metadata["stamp"] = self.text
        self.context.recorder.note(f"stamped {self.text}")
        return True


@register
@dataclass(kw_only=True)
class WriteNote(ModelPass):
    """Write the graph's name to a file."""

    properties = PassProperty.WRITES_FILES
    path: str = ""

    def run_on_model(self, model):
        path = self.context.output_path(self.path)
        path.write_text(model.name)
        self.context.recorder.files.append(path)
        return False


@register
@dataclass(kw_only=True)
class DamageCache(ModelPass):
    """Damage the cache in the middle of a build, once."""

    how: str = "delete"
    marker: str = ""

    def run_on_model(self, model):
        if Path(self.marker).exists():
            return False
        Path(self.marker).touch()
        cache = self.context.store.folder
        if self.how == "delete":
            shutil.rmtree(cache)
        for path in cache.glob("blobs/*" if self.how == "weights" else "graphs/*/*"):
            path.write_bytes(bytes(path.stat().st_size))
        return False


@register
@dataclass(kw_only=True)
class Hold(ModelPass):
    """On a machine with the folder GRAPHMILL_HOME/hold, let one model pass and stop at the next."""

    def run_on_model(self, model):
        if (folder := Path(os.environ["GRAPHMILL_HOME"], "hold")).exists():
            (folder / model.name).touch()
            while folder.exists() and len(list(folder.iterdir())) > 1:
                time.sleep(0.1)
        return False
