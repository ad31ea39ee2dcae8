from fuzzing.soundness import DoesNotRun, Soundness

__all__ = ["DoesNotRun", "Soundness"]
