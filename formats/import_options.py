"""The choices that reading a TFLite or Circle file leaves open. Other formats ignore them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    signature: str | None = None
    nchw: bool = False
    assume_bcq: bool = False


DEFAULT_IMPORT = ImportOptions()
