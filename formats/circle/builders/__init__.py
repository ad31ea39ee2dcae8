"""The builders by family. The default registry imports every module here."""
