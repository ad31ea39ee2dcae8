"""The steps at which an operator changes more than its types. The registry imports them all."""
