"""Inputs to run a model on: read from the user's files, or made up to suit the graph."""

from graphmill.runtime.data import Sample
from graphmill.runtime.samples.loading import fit_sample, load_samples
from graphmill.runtime.samples.synthesis import synthesize

__all__ = ["Sample", "fit_sample", "load_samples", "synthesize"]
